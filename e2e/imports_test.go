package e2e

import (
	"slices"
	"strings"
	"testing"

	"github.com/fleetprof/fleetprof/internal/testkit/testenv"
)

const module = "github.com/fleetprof/fleetprof/"

// mayImport is the table of docs/architecture.md. Any stage may also use the shared parts in internal/.
var mayImport = map[string][]string{
	"schemas":   {},
	"ingest":    {"schemas"},
	"unwind":    {"schemas"},
	"symbolize": {"schemas"},
	"aggregate": {"schemas"},
	"sinks":     {"schemas", "aggregate", "symbolize"},
	"stages":    {"schemas", "ingest", "unwind", "symbolize", "aggregate", "sinks"},
}

// dependencies lists, for each of our packages, all that it needs directly or not.
func dependencies(t *testing.T) map[string][]string {
	t.Helper()
	all := map[string][]string{}
	for line := range strings.Lines(testenv.Run(t, testenv.Root(), "go", "list", "-f", `{{.ImportPath}} {{join .Deps " "}}`, "./...")) {
		paths := strings.Fields(line)
		all[strings.TrimPrefix(paths[0], module)] = paths[1:]
	}
	return all
}

func TestStagesImportOnlyWhatTheyMay(t *testing.T) {
	checked := map[string]bool{}
	for path, needed := range dependencies(t) {
		stage, _, _ := strings.Cut(path, "/")
		allowed, isStage := mayImport[stage]
		checked[stage] = true
		for _, dependency := range needed {
			ours, isOurs := strings.CutPrefix(dependency, module)
			folder, _, _ := strings.Cut(ours, "/")
			if isStage && isOurs && folder != stage && folder != "internal" && !slices.Contains(allowed, folder) {
				t.Errorf("%s depends on %s, directly or through internal/", path, ours)
			}
		}
	}
	for stage := range mayImport {
		if !checked[stage] {
			t.Errorf("there is no folder %s", stage)
		}
	}
}

func TestProgramsLinkNothingThatTheyDoNotNeed(t *testing.T) {
	all := dependencies(t)
	onlyForTests := []string{"pyroscope-go", "collector/pdata", "chromedp", "pgregory.net/rapid", "internal/testkit/testenv", "pqarrow"}
	for program, unwanted := range map[string][]string{
		"cmd/fleetprof":       onlyForTests,
		"cmd/fleetprof-agent": append([]string{"apache/arrow", "parquet-go", "nats-server", "aws-sdk", "duckdb"}, onlyForTests...),
	} {
		if len(all[program]) == 0 {
			t.Errorf("there is no program %s", program)
		}
		for _, dependency := range all[program] {
			if slices.ContainsFunc(unwanted, func(part string) bool { return strings.Contains(dependency, part) }) {
				t.Errorf("%s links %s", program, dependency)
			}
		}
	}
}

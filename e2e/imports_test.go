package e2e

import (
	"maps"
	"os"
	"path"
	"slices"
	"strings"
	"testing"

	"github.com/fleetprof/fleetprof/internal/testkit/testenv"
)

const module = "github.com/fleetprof/fleetprof/"

// stageFolders hold the packages that other programs can import.
var stageFolders = []string{"schemas", "ingest", "unwind", "symbolize", "aggregate", "sinks", "stages"}

// layer is a row of the table in docs/architecture.md.
type layer struct {
	// patterns are package paths, or prefixes that end in "...".
	patterns []string
	stages   []string
}

func (l layer) has(pkg string) bool {
	return slices.ContainsFunc(l.patterns, func(pattern string) bool {
		prefix, isPrefix := strings.CutSuffix(pattern, "...")
		return pattern == pkg || isPrefix && strings.HasPrefix(pkg, prefix)
	})
}

func readLayers(t *testing.T) (layers []layer) {
	t.Helper()
	page, err := os.ReadFile(testenv.Root("docs", "architecture.md"))
	if err != nil {
		t.Fatal(err)
	}
	words := func(cell string) []string { return strings.Fields(strings.NewReplacer("`", "", "*", "").Replace(cell)) }
	for line := range strings.Lines(string(page)) {
		cells := strings.Split(strings.Trim(line, "|\r\n"), "|")
		if len(cells) != 4 || !strings.Contains(cells[0], "`") {
			continue
		}
		if slices.ContainsFunc(cells, func(cell string) bool { return strings.TrimSpace(cell) == "" }) {
			t.Fatalf("a row has a blank cell: %s", line)
		}
		row := layer{stages: words(cells[3])}
		if row.stages[0] == "all" {
			row.stages = stageFolders
		}
		for _, below := range words(cells[1]) {
			row.patterns = append(row.patterns, path.Join(words(cells[0])[0], below))
		}
		layers = append(layers, row)
	}
	return layers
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

func TestEveryPackageKeepsToItsLayer(t *testing.T) {
	layers, all := readLayers(t), dependencies(t)
	rowOf := func(pkg string) int { return slices.IndexFunc(layers, func(l layer) bool { return l.has(pkg) }) }
	groups := map[string]bool{}
	for pkg, needed := range all {
		row, folders := rowOf(pkg), strings.Split(pkg, "/")
		if row < 0 {
			t.Errorf("docs/architecture.md has no row for %s", pkg)
			continue
		}
		if folders[0] == "internal" {
			groups[folders[1]] = true
		}
		for _, dependency := range needed {
			ours, isOurs := strings.CutPrefix(dependency, module)
			stage, _, _ := strings.Cut(ours, "/")
			switch {
			case !isOurs:
			case rowOf(ours) > row:
				t.Errorf("%s depends on %s, which is in a later row", pkg, ours)
			case slices.Contains(stageFolders, stage) && stage != folders[0] && !slices.Contains(layers[row].stages, stage):
				t.Errorf("%s depends on %s, directly or through internal/", pkg, ours)
			}
		}
	}
	for _, row := range layers {
		for _, pattern := range row.patterns {
			if !slices.ContainsFunc(slices.Collect(maps.Keys(all)), layer{patterns: []string{pattern}}.has) {
				t.Errorf("docs/architecture.md names %s, which does not exist", pattern)
			}
		}
	}
	if len(groups) > 12 {
		t.Errorf("internal/ has %d groups; put the new package into one of twelve", len(groups))
	}
}

func TestTheSDKOfS3CanBeLeftOut(t *testing.T) {
	if needed := testenv.Run(t, testenv.Root(), "go", "list", "-tags", "nos3", "-deps", "./symbolize", "./sinks", "./stages"); strings.Contains(needed, "aws-sdk") {
		t.Error("a stage compiles the AWS SDK despite the tag nos3")
	}
}

func TestProgramsLinkNothingThatTheyDoNotNeed(t *testing.T) {
	all := dependencies(t)
	onlyForTests := []string{"pyroscope-go", "collector/pdata", "chromedp", "pgregory.net/rapid", "internal/testkit", "pqarrow"}
	for program, unwanted := range map[string][]string{
		"cmd/fleetprof":       onlyForTests,
		"cmd/fleetprof-agent": append([]string{"apache/arrow", "parquet-go", "nats-server", "aws-sdk", "duckdb", "pyroscope/api", "connectrpc"}, onlyForTests...),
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

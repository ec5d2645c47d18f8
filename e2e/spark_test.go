package e2e

import (
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"

	"github.com/fleetprof/fleetprof/internal/testkit/testenv"
	"github.com/fleetprof/fleetprof/internal/testkit/testfleet"
)

var tiers = []string{"samples", "hourly", "daily", "code", "code_hourly"}

// rolledUpStore returns a store in which a server has rolled up two releases of the example fleet.
func rolledUpStore(t *testing.T) string {
	folder := filepath.Join(t.TempDir(), "store")
	for _, release := range []string{"1", "2"} {
		fleetprof(t, "run", testenv.Root("examples", "fleet"), "--store", folder, "--label", "release="+release)
	}
	serve, _ := startServe(t, "--store", folder, "--afdo-at", "off")
	dates := func(table string) int {
		files, _ := filepath.Glob(filepath.Join(folder, table, "*", "*.parquet"))
		folders := map[string]bool{}
		for _, file := range files {
			folders[filepath.Dir(file)] = true
		}
		return len(folders)
	}
	for _, table := range tiers {
		testfleet.Eventually(t, table+"/ has every date", func() bool { return dates(table) == dates("samples") })
	}
	serve.stop()
	return folder
}

// leaveUnfinishedFile puts beside a table's first file what a writer that was killed halfway leaves.
func leaveUnfinishedFile(t *testing.T, table string) {
	files, err := filepath.Glob(filepath.Join(table, "*", "*.parquet"))
	testfleet.Must(t, err)
	whole, err := os.ReadFile(files[0])
	testfleet.Must(t, err)
	testfleet.Must(t, os.WriteFile(filepath.Join(filepath.Dir(files[0]), ".K3RW7ZQ2MXH5TB4N.partial"), whole[:len(whole)/2], 0o600))
}

// Spark reads each table as a folder. Its answers must be those that DuckDB gives from the commit files.
func TestSparkReadsEveryTier(t *testing.T) {
	if _, err := exec.LookPath("spark-sql"); err != nil {
		t.Skip("only with Spark, which 'task test:spark' installs: spark-sql is not on PATH")
	}
	folder := rolledUpStore(t)
	if got := storedSamples(t, folder); got != "5938" {
		t.Fatalf("the store has %s samples, want twice the example's 2969", got)
	}

	// Each pair is one sum over a table, for Spark and for DuckDB. Lists count from 0 in one and from 1 in the other.
	same := func(sum string) [2]string { return [2]string{sum, sum} }
	ofAll := [][2]string{
		same("sum(samples)"), same("sum(value)"), same("min(date)"), same("count(DISTINCT arch)"),
		same("sum(if(labels['release'] = '2', samples, 0))"),
		{"sum(samples * (unix_seconds(time) DIV 3600))", "sum(samples * (epoch_ms(time) // 3600000))"},
	}
	ofStacks := [][2]string{
		same("sum(if(array_contains(stack, 'longest_match'), value, 0))"),
		same("count(DISTINCT folded)"), same("count(DISTINCT stack_id)"), same("max(stack_id)"),
		{"sum(if(stack[0] = leaf, samples, 0))", "sum(samples)"},
		{"sum(samples * size(files))", "sum(samples * len(files))"},
		{"sum(samples * lines[0])", "sum(samples * lines[1])"},
		{"sum(samples * addresses[0])", "sum(samples * addresses[1]::HUGEINT)"},
		{"sum(if(inlined[0], samples, 0))", "sum(if(inlined[1], samples, 0))"},
		{"sum(samples * (1 + size(numeric_labels)))", "sum(samples * (1 + len(numeric_labels)))"},
	}
	ofCode := [][2]string{
		same("count(DISTINCT build_id)"), same("sum(if(kind = 'call', samples, 0))"),
		{"sum(samples * (address + target))", "sum(samples * (address::HUGEINT + target))"},
	}

	var script strings.Builder
	var want []string
	for _, table := range tiers {
		leaveUnfinishedFile(t, filepath.Join(folder, table))
		source, own := "samples", ofStacks
		if strings.HasPrefix(table, "code") {
			source, own = "code", ofCode
		}
		forSpark, forDuckDB := "'"+table+"'", "'"+table+"'"
		for _, pairs := range [][][2]string{ofAll, own} {
			for _, pair := range pairs {
				forSpark, forDuckDB = forSpark+", "+pair[0], forDuckDB+", "+pair[1]
			}
		}
		fmt.Fprintf(&script, "SELECT %s FROM parquet.`%s/%s`;\n", forSpark, folder, table)
		want = append(want, duckdb(t, fmt.Sprintf("SELECT %s FROM '%s/%s/**/*.parquet'", forDuckDB, folder, source)))
	}
	if text := strings.Join(want, ",") + ","; strings.Contains(text, ",0,") || strings.Contains(text, "NULL") {
		t.Fatalf("a sum is empty, and so would prove nothing: %s", text)
	}

	t.Setenv("SPARK_LOCAL_IP", "127.0.0.1")
	answer := testenv.Run(t, t.TempDir(), "spark-sql", "--master", "local[1]", "--conf", "spark.ui.enabled=false",
		"--conf", "spark.sql.catalogImplementation=in-memory", "--conf", "spark.sql.shuffle.partitions=1", "--silent", "-e", script.String())
	if got, want := strings.ReplaceAll(strings.TrimSpace(answer), "\t", ","), strings.Join(want, "\n"); got != want {
		t.Errorf("Spark gives\n%s\nand DuckDB\n%s", got, want)
	}
}

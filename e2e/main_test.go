// Package e2e tests the built program as its users run it.
package e2e

import (
	"errors"
	"fmt"
	"io"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"sync"
	"testing"

	"github.com/fleetprof/fleetprof/internal/testkit/testenv"
)

// scratch lasts for the whole test run.
var scratch string

func TestMain(m *testing.M) {
	var err error
	if scratch, err = os.MkdirTemp("", "fleetprof-e2e"); err != nil {
		fmt.Fprintln(os.Stderr, err)
		os.Exit(1)
	}
	defer os.RemoveAll(scratch)
	for name, value := range map[string]string{
		"FLEETPROF_CACHE":           filepath.Join(scratch, "cache"),
		"DEBUGINFOD_URLS":           "",
		"AWS_EC2_METADATA_DISABLED": "true",
		"AWS_ACCESS_KEY_ID":         "test",
		"AWS_SECRET_ACCESS_KEY":     "test",
	} {
		if err := os.Setenv(name, value); err != nil {
			panic(err)
		}
	}
	m.Run()
}

var buildOnce = sync.OnceValues(func() (string, error) {
	path := filepath.Join(scratch, "fleetprof")
	build := []string{"build", "-o", path}
	// 'task cover' names a folder, in which each run of the program leaves its counters.
	if counters := os.Getenv("FLEETPROF_TEST_COVERDIR"); counters != "" {
		build = append(build, "-cover")
		if err := os.Setenv("GOCOVERDIR", counters); err != nil {
			return "", err
		}
	}
	if output, err := exec.Command("go", append(build, testenv.Root("cmd", "fleetprof"))...).CombinedOutput(); err != nil {
		return "", fmt.Errorf("building fleetprof: %w\n%s", err, output)
	}
	return path, nil
})

// program returns the path of fleetprof, built once for all tests.
func program(t testing.TB) string {
	t.Helper()
	path, err := buildOnce()
	if err != nil {
		t.Fatal(err)
	}
	return path
}

type outcome struct {
	stdout, stderr string
	status         int
}

// attempt runs fleetprof to its end, whatever its exit status. stdin may be nil.
func attempt(t testing.TB, stdin io.Reader, args ...string) outcome {
	t.Helper()
	var stdout, stderr strings.Builder
	command := exec.CommandContext(t.Context(), program(t), args...)
	command.Stdin, command.Stdout, command.Stderr = stdin, &stdout, &stderr
	if err := command.Run(); err != nil && !errors.As(err, new(*exec.ExitError)) {
		t.Fatal(err)
	}
	return outcome{stdout.String(), stderr.String(), command.ProcessState.ExitCode()}
}

// fleetprof runs a command that must succeed.
func fleetprof(t testing.TB, args ...string) outcome {
	t.Helper()
	got := attempt(t, nil, args...)
	if got.status != 0 {
		t.Fatalf("fleetprof %s: exit status %d\n%s", strings.Join(args, " "), got.status, got.stderr)
	}
	return got
}

// duckdb runs a query in DuckDB's own shell, and returns CSV with no header and no final line end.
func duckdb(t testing.TB, query string) string {
	t.Helper()
	return strings.TrimSpace(testenv.Run(t, "", testenv.Program(t, "duckdb"), "-csv", "-noheader", "-c", query))
}

// wantText fails the test unless text holds each of the parts.
func wantText(t testing.TB, text string, parts ...string) {
	t.Helper()
	for _, part := range parts {
		if !strings.Contains(text, part) {
			t.Errorf("want %q in:\n%s", part, text)
		}
	}
}

// Package jfrtest provides real Java Flight Recorder files: those of the JDK on PATH, and async-profiler's.
package jfrtest

import (
	"bytes"
	"compress/gzip"
	"io"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/fleetprof/fleetprof/internal/testkit/testenv"
)

// Record runs com.acme.Work for 2 seconds, and returns the path of its recording. options are those of -XX:StartFlightRecording.
func Record(t testing.TB, options ...string) string {
	t.Helper()
	dir := t.TempDir()
	testenv.Run(t, dir, testenv.Program(t, "javac"), "-d", ".", testenv.Root("internal", "testkit", "jfrtest", "testdata", "Work.java"))
	start := "-XX:StartFlightRecording=" + strings.Join(append([]string{"filename=work.jfr"}, options...), ",")
	// Without DebugNonSafepoints, the samples of a loop are not placed in the methods inlined into it.
	testenv.Run(t, dir, testenv.Program(t, "java"), start, "-XX:+UnlockDiagnosticVMOptions", "-XX:+DebugNonSafepoints", "-cp", ".", "com.acme.Work", "2000")
	return filepath.Join(dir, "work.jfr")
}

// Sample returns a file from the test data of Grafana's jfr-parser, decompressed. name lacks ".gz".
func Sample(t testing.TB, name string) []byte {
	t.Helper()
	module := testenv.Run(t, testenv.Root(), testenv.Program(t, "go"), "list", "-m", "-f", "{{.Dir}}", "github.com/grafana/jfr-parser")
	if module = strings.TrimSpace(module); module == "" {
		testenv.Skip(t, "needs go mod download github.com/grafana/jfr-parser")
	}
	packed, err := os.ReadFile(filepath.Join(module, "parser", "testdata", name+".gz"))
	if err != nil {
		t.Fatal(err)
	}
	content, err := gzip.NewReader(bytes.NewReader(packed))
	if err != nil {
		t.Fatal(err)
	}
	data, err := io.ReadAll(content)
	if err != nil {
		t.Fatal(err)
	}
	return data
}

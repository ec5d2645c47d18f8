// Package testenv finds what tests need from outside the repository:
// the shared test material beside it, and other programs.
//
// A test that lacks one is skipped with the reason. With FLEETPROF_TEST_STRICT
// set, as in CI, it fails instead. Set to "programs", as on a clone that stands
// alone, it still lets a test skip for want of the shared material.
package testenv

import (
	"os"
	"os/exec"
	"path/filepath"
	"runtime"
	"strings"
	"testing"
)

const strictVariable = "FLEETPROF_TEST_STRICT"

// Skip skips the test for want of something that CI installs.
func Skip(t testing.TB, format string, args ...any) {
	t.Helper()
	if os.Getenv(strictVariable) != "" {
		t.Fatalf(format, args...)
	}
	t.Skipf(format, args...)
}

// Long skips a slow test under -short, with which the race detector runs. It is for tests that add no concurrency to the others'.
func Long(t testing.TB) {
	t.Helper()
	if testing.Short() {
		t.Skip("too slow for -short")
	}
}

// Root returns a path inside the repository.
func Root(elements ...string) string {
	_, file, _, _ := runtime.Caller(0)
	return filepath.Join(append([]string{filepath.Dir(file), "..", "..", ".."}, elements...)...)
}

// Shared returns a path inside the shared test material.
func Shared(t testing.TB, elements ...string) string {
	t.Helper()
	path := Root(append([]string{"..", "shared"}, elements...)...)
	if _, err := os.Stat(path); err != nil {
		reason := "needs ../shared/" + filepath.Join(elements...) + " beside the repository"
		if os.Getenv(strictVariable) == "programs" {
			t.Skip(reason)
		}
		Skip(t, "%s", reason)
	}
	return path
}

// Program returns the path of the first of the named programs that is on PATH.
func Program(t testing.TB, names ...string) string {
	t.Helper()
	for _, name := range names {
		if path, err := exec.LookPath(name); err == nil {
			return path
		}
	}
	Skip(t, "needs %s on PATH", strings.Join(names, " or "))
	return ""
}

// Run runs a program in dir and returns its standard output. The test fails if the program does.
func Run(t testing.TB, dir, program string, args ...string) string {
	t.Helper()
	command := exec.CommandContext(t.Context(), program, args...)
	command.Dir = dir
	var complaints strings.Builder
	command.Stderr = &complaints
	output, err := command.Output()
	if err != nil {
		t.Fatalf("%s: %v\n%s%s", command, err, output, &complaints)
	}
	return string(output)
}

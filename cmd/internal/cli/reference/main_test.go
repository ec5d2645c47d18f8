package main

import (
	"os"
	"testing"

	"github.com/google/go-cmp/cmp"

	"github.com/fleetprof/fleetprof/cmd/internal/cli"
	"github.com/fleetprof/fleetprof/internal/testkit/testenv"
)

func TestTheReferenceIsCurrentOnAnyMachine(t *testing.T) {
	for _, name := range []string{"HOME", "XDG_CACHE_HOME", "XDG_STATE_HOME", "TMPDIR"} {
		t.Setenv(name, t.TempDir())
	}
	stored, err := os.ReadFile(testenv.Root("docs", "commands.md"))
	if err != nil {
		t.Fatal(err)
	}
	if diff := cmp.Diff(string(stored), reference(cli.Root())); diff != "" {
		t.Errorf("docs/commands.md is out of date; run 'go generate ./cmd/internal/cli/reference':\n%s", diff)
	}
}

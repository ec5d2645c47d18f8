package procfs

import (
	"maps"
	"strings"
	"testing"
)

func TestOnlyTheNamedVariablesAreKept(t *testing.T) {
	// The end of the long variable looks like another.
	text := "SECRET=x\x00L=" + strings.Repeat("x", maxVariableBytes-2) + "A=inside\x00A=1=2\x00AB=3\x00A=again\x00B\x00"
	got, err := parseEnvironment(strings.NewReader(text), []string{"A", "B", "L"})
	if err != nil || !maps.Equal(got, map[string]string{"A": "1=2"}) {
		t.Errorf("got %.20q, %v", got, err)
	}
}

func FuzzEnvironment(f *testing.F) {
	f.Add("A=1\x00B=2\x00")
	f.Fuzz(func(t *testing.T, text string) {
		got, _ := parseEnvironment(strings.NewReader(text), []string{"A"})
		if delete(got, "A"); len(got) > 0 {
			t.Errorf("kept %q", got)
		}
	})
}

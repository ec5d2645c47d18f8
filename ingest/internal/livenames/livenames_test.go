package livenames

import (
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
)

const kallsyms = "c0008000 T _text\nc0008000 T stext\nc0008100 t second\nc0008200 D data\nbf000000 t in_module\t[m]\n"

func TestKernel(t *testing.T) {
	k, _ := ReadKernel(strings.NewReader(kallsyms))
	want := []Symbol{{0xbf000000, 0xbf000000 + maxFunctionBytes, "in_module"}, {0xc0008000, 0xc0008100, "stext"}}
	if got := k.Symbols([]uint64{1, 0xbf000004, 0xc0008000, 0xc00080ff}); !slices.Equal(got, want) {
		t.Errorf("got %v", got)
	}
	if got := k.Regions(); len(got) != 2 || got[0].Module != "m" {
		t.Errorf("got %v", got)
	}
}

func FuzzKernel(f *testing.F) {
	f.Add(kallsyms)
	f.Fuzz(func(t *testing.T, text string) {
		k, _ := ReadKernel(strings.NewReader(text))
		for _, region := range k.Regions() {
			if region.Start < region.Limit && len(k.Symbols([]uint64{region.Start})) != 1 {
				t.Errorf("no symbol starts %v", region)
			}
		}
	})
}

func TestAJITsMapGrowsAndIsRewritten(t *testing.T) {
	path, jit := filepath.Join(t.TempDir(), "map"), JIT{}
	defer jit.Use(nil)
	for _, step := range [][2]string{{"10 10 old\n10 10 ne", "old"}, {"10 10 old\n10 10 new\n", "new"}, {"10 10 another altogether\n", "another altogether"}} {
		if err := os.WriteFile(path, []byte(step[0]), 0o600); err != nil {
			t.Fatal(err)
		}
		file, _ := os.Open(path)
		jit.Use(file)
		if got := jit.Loads([]uint64{0x18}, 0); len(got) != 1 || got[0].Name != step[1] {
			t.Errorf("%q gives %v", step[0], got)
		}
	}
}

package cache

import (
	"os"
	"testing"
)

func TestRecallGivesOnlyWhatWasKeptFromThatSource(t *testing.T) {
	dir := t.TempDir()
	New(dir, 1<<20).Keep("rules", "first", []byte("stale"))
	New(dir, 1<<20).Keep("rules", "second", []byte("compiled"))
	folder := New(dir, 1<<20)
	if got := string(folder.Recall("rules", "second")); got != "compiled" {
		t.Errorf("got %q", got)
	}
	if folder.Recall("rules", "first") != nil || folder.Recall("other", "second") != nil {
		t.Error("got what another source or name gave")
	}
	path, _ := folder.Lookup("rules")
	if info, err := os.Stat(path); err != nil || info.Mode().Perm() != 0o600 {
		t.Errorf("others may read the file: %v, %v", info, err)
	}
	whole, _ := os.ReadFile(path)
	for name, content := range map[string][]byte{"empty": nil, "cut short": whole[:len(whole)-1], "changed": append([]byte("C"), whole[1:]...)} {
		if err := os.WriteFile(path, content, 0o600); err != nil || folder.Recall("rules", "second") != nil {
			t.Errorf("%s: it was recalled, or %v", name, err)
		}
	}
}

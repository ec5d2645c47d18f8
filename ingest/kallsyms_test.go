package ingest

import (
	"os"
	"path/filepath"
	"testing"
)

func TestKernelNamesAreCachedUntilABootOrAModule(t *testing.T) {
	proc, cache := t.TempDir(), t.TempDir()
	write := func(name, text string) {
		path := filepath.Join(proc, name)
		if err := os.MkdirAll(filepath.Dir(path), 0o700); err != nil || os.WriteFile(path, []byte(text), 0o600) != nil {
			t.Fatal("cannot write", path)
		}
	}
	write("sys/kernel/random/boot_id", "first\n")
	for _, step := range []struct{ file, text, listed, want string }{
		{"modules", "xfs 4096 0 - Live 0xffffffffc0000000\n", "one", "one"},
		{"modules", "xfs 4096 2 overlay, Live 0xffffffffc0000000\n", "two", "one"},
		{"modules", "xfs 4096 2 overlay, Live 0xffffffffc0100000\n", "three", "three"},
		{"sys/kernel/random/boot_id", "second\n", "four", "four"},
	} {
		write(step.file, step.text)
		write("kallsyms", "ffffffff81000000 T _text\nffffffff81000100 T "+step.listed+"\nffffffff81000200 T last\n")
		kallsyms, err := runningKallsyms(proc, cache)
		if err != nil {
			t.Fatal(err)
		}
		names := kallsyms.Kernel("_text", 0)
		i, _ := names.Table.Find(names.Base + 0x180)
		if start, limit, name := names.Table.Symbol(i); name != step.want || limit-start != 0x100 {
			t.Errorf("with %s %q: got %s of %d bytes, want %s", step.file, step.text, name, limit-start, step.want)
		}
	}
}

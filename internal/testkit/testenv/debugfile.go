package testenv

import (
	"os"
	"path/filepath"
	"testing"

	"github.com/fleetprof/fleetprof/internal/elfimage"
)

// DebugFile returns the file with the DWARF of Debian's "libc", "libstdc++" or "python3.11" on x86-64.
func DebugFile(t testing.TB, name string) string {
	t.Helper()
	where := map[string]struct{ binary, debianPackage string }{
		"libc":       {"/lib/x86_64-linux-gnu/libc.so.6", "libc6-dbg"},
		"libstdc++":  {"/usr/lib/x86_64-linux-gnu/debug/libstdc++.so.6", "libstdc++6-12-dbg"},
		"python3.11": {"/usr/bin/python3.11", "python3.11-dbg"},
	}[name]
	if image, err := elfimage.Open(where.binary); err == nil {
		defer image.Close()
		if image.SectionSize(".debug_info") > 0 {
			return where.binary
		}
		id := image.ID()
		path := filepath.Join("/usr/lib/debug/.build-id", id[:2], id[2:]+".debug")
		if _, err := os.Stat(path); err == nil {
			return path
		}
	}
	Skip(t, "needs Debian's %s", where.debianPackage)
	return ""
}

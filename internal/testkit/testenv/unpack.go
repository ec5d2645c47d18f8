package testenv

import (
	"bytes"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"

	"github.com/klauspost/compress/zstd"
)

// Decompress returns the content of a zstd file.
func Decompress(t testing.TB, path string) []byte {
	t.Helper()
	packed, err := os.ReadFile(path)
	if err != nil {
		t.Fatal(err)
	}
	data, err := zstd.DecodeTo(nil, packed)
	if err != nil {
		t.Fatalf("%s: %v", path, err)
	}
	return data
}

// Unpack unpacks .tar.zst archives into one new folder, and returns it.
func Unpack(t testing.TB, archives ...string) string {
	t.Helper()
	dir := t.TempDir()
	for _, archive := range archives {
		tar := exec.CommandContext(t.Context(), Program(t, "tar"), "-x", "-C", dir)
		tar.Stdin = bytes.NewReader(Decompress(t, archive))
		if output, err := tar.CombinedOutput(); err != nil {
			t.Fatalf("unpacking %s: %v\n%s", archive, err, output)
		}
	}
	return dir
}

// Corpus returns the capture of a corpus case such as "arm64-gcc", and a new folder with all its binaries.
func Corpus(t testing.TB, name string) (capture, symbols string) {
	t.Helper()
	system, _, _ := strings.Cut(name, "-")
	if system == "x86" {
		system = "x86-64"
	}
	dir := Shared(t, "corpus", name)
	symbols = Unpack(t, Shared(t, "corpus", "system", system+".tar.zst"), filepath.Join(dir, "symbols.tar.zst"))
	return filepath.Join(dir, "perf.data.zst"), symbols
}

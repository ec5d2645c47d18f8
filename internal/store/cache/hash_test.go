package cache

import (
	"math/rand/v2"
	"os"
	"path/filepath"
	"testing"

	"github.com/fleetprof/fleetprof/internal/elfimage"
)

// Stores name files by this hash, so reading in pieces must not change it.
func TestAMappedFileHasTheSumOfItsBytes(t *testing.T) {
	for _, size := range []int{0, 1, 240, 1025, 4 << 20, 9<<20 + 7} {
		data, path := make([]byte, size), filepath.Join(t.TempDir(), "file")
		_, _ = rand.NewChaCha8([32]byte{1}).Read(data)
		if err := os.WriteFile(path, data, 0o600); err != nil {
			t.Fatal(err)
		}
		mapping, err := elfimage.MapFile(path)
		if err != nil {
			t.Fatal(err)
		}
		if want := Sum(data); SumMapped(mapping) != want || Sum(mapping.Bytes()) != want {
			t.Errorf("%d bytes: the sum differs, or the bytes do afterwards", size)
		}
		_ = mapping.Close()
	}
}

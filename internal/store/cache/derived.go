package cache

import (
	"encoding/binary"
	"errors"
	"os"
	"path/filepath"
	"slices"
	"sync"
	"time"

	"github.com/zeebo/xxh3"

	"github.com/fleetprof/fleetprof/internal/elfimage/buildid"
)

const checksumBytes = 8

// program identifies the running code, or is "" if that cannot be done.
var program = sync.OnceValue(func() string {
	file, err := os.Open("/proc/self/exe")
	if err != nil {
		return ""
	}
	defer file.Close()
	return buildid.Of(file)
})

// checksum also covers the program, so what one build has derived needs no version, and is never taken by another.
func checksum(source string, data []byte) uint64 {
	return xxh3.HashSeed(data, xxh3.HashString(program()+source))
}

// Keep stores what this program has derived from a source, in place of anything of that name.
// Only its user can read the file. A failure only loses it.
func (f *Folder) Keep(name, source string, data []byte) {
	path, err := f.locate(name)
	if err != nil || program() == "" {
		return
	}
	file, err := os.CreateTemp(filepath.Dir(path), name+"-*"+partialSuffix)
	if err != nil {
		return
	}
	_, err = file.Write(binary.LittleEndian.AppendUint64(slices.Clip(data), checksum(source, data)))
	if errors.Join(err, file.Close()) != nil || os.Rename(file.Name(), path) != nil {
		_ = os.Remove(file.Name())
	}
}

// Recall returns what [Folder.Keep] stored. It is nil if that is damaged, or was derived from another source or by another program.
func (f *Folder) Recall(name, source string) []byte {
	path, used := f.Lookup(name)
	content, err := os.ReadFile(path)
	end := len(content) - checksumBytes
	if err != nil || end < 0 || binary.LittleEndian.Uint64(content[end:]) != checksum(source, content[:end]) {
		return nil
	}
	touch(path, used)
	return content[:end]
}

// touch notes that a file is in use.
func touch(path string, lastUsed time.Time) {
	if now := time.Now(); now.Sub(lastUsed) > touchInterval {
		_ = os.Chtimes(path, now, now)
	}
}

package cache

import (
	"fmt"
	"io"
	"os"
	"strings"
	"time"

	"github.com/zeebo/xxh3"
	"golang.org/x/sys/unix"

	"github.com/fleetprof/fleetprof/internal/elfimage"
)

const (
	// Hashing a file smaller than this costs less than remembering its hash.
	rememberedBytes = 1 << 20
	// rememberedFor bounds how long a disk's own damage, which changes no file time, goes unseen.
	rememberedFor = 24 * time.Hour
	sealPrefix    = "seal-"
)

// Sum returns the hash that identifies a file's bytes.
func Sum(data []byte) string { return fmt.Sprintf("%x", xxh3.Hash128(data).Bytes()) }

// Mapped is the content of a mapped file.
type Mapped interface {
	io.WriterTo
	Bytes() []byte
}

// SumMapped is [Sum] that leaves little of a large file resident.
func SumMapped(file Mapped) string {
	hash := xxh3.New()
	_, _ = file.WriteTo(hash) // A hash takes everything.
	return fmt.Sprintf("%x", hash.Sum128().Bytes())
}

// Hash returns the [Sum] of the file at path. It reads a large file once a day for as long as it is unchanged.
func (f *Folder) Hash(path string, file Mapped) string {
	size := len(file.Bytes())
	var stat unix.Stat_t
	if size < rememberedBytes || f.named == "" || unix.Stat(path, &stat) != nil || stat.Size != int64(size) {
		return SumMapped(file)
	}
	name := hashNote(&stat)
	if sum, noted := f.readSum(name); time.Since(noted) < rememberedFor {
		return sum
	}
	sum := SumMapped(file)
	// A file may change again within one tick of the file system's clock.
	if time.Since(time.Unix(stat.Ctim.Unix())) > time.Second {
		f.noteSum(name, sum)
	}
	return sum
}

// HashFile is [Folder.Hash] for a file that is not open. It returns "" if the file cannot be read.
func (f *Folder) HashFile(path string) (sum string) {
	if mapping, err := elfimage.MapFile(path); err == nil {
		defer mapping.Close()
		_ = elfimage.Guard(func() error { sum = f.Hash(path, mapping); return nil })
	}
	return sum
}

// ForgetHash makes the next [Folder.Hash] of a file read it.
func (f *Folder) ForgetHash(path string) {
	var stat unix.Stat_t
	if f.named != "" && unix.Stat(path, &stat) == nil {
		f.Remove(hashNote(&stat))
	}
}

func hashNote(stat *unix.Stat_t) string {
	return "hash-" + Sum(fmt.Appendln(nil, stat.Dev, stat.Ino, stat.Size, stat.Mtim, stat.Ctim))
}

// Seal notes the hash of the file at path, which is about to be cached under a name.
func (f *Folder) Seal(name, path string) { f.noteSum(sealPrefix+name, f.HashFile(path)) }

// RemoveIfAltered removes a cached file that differs from its seal. One without a seal must pass check instead.
func (f *Folder) RemoveIfAltered(name string, check func(path string) error) {
	path, _ := f.Lookup(name)
	if path == "" {
		return
	}
	if seal, _ := f.Lookup(sealPrefix + name); seal == "" && check(path) == nil {
		f.Seal(name, path)
	} else if sealed, _ := f.readSum(sealPrefix + name); sealed == "" || sealed != f.HashFile(path) {
		f.Remove(name)
	}
}

// noteSum writes a hash with a checksum, so that a damaged note is never believed.
func (f *Folder) noteSum(name, sum string) { f.Note(name, sum+" "+Sum([]byte(name+sum))) }

// readSum returns a hash and when it was noted, or zero values.
func (f *Folder) readSum(name string) (string, time.Time) {
	path, noted := f.Lookup(name)
	text, _ := os.ReadFile(path)
	if sum, checksum, _ := strings.Cut(string(text), " "); checksum == Sum([]byte(name+sum)) {
		return sum, noted
	}
	return "", time.Time{}
}

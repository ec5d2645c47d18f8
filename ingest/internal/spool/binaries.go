package spool

import (
	"io"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strings"
)

// maxNameBytes leaves room in a file's name for the longest build ID.
const maxNameBytes = 40

// Binary is a copy of a file that is yet to be uploaded.
type Binary struct {
	BuildID, Name, Path string
	bytes               int64
}

// Keep copies a binary, so that it outlasts its deletion and our restart. Binaries
// may fill half of the spool, and evict no batch. It reports whether there was room.
func (s *Spool) Keep(buildID, name string, file *os.File) (Binary, bool) {
	info, err := file.Stat()
	if err != nil {
		return Binary{}, false
	}
	name = filepath.Base(name)
	name = strings.ToValidUTF8(name[:min(len(name), maxNameBytes)], "")
	b := Binary{buildID, name, filepath.Join(s.folder, buildID+"-"+strings.ReplaceAll(name, "\n", " ")+binarySuffix), onDisk(info.Size())}
	if !s.reserve(b) {
		return Binary{}, false
	}
	if s.write(b.Path, io.NewSectionReader(file, 0, info.Size())) != nil {
		s.Release(buildID)
		return Binary{}, false
	}
	return b, true
}

func (s *Spool) reserve(b Binary) bool {
	s.mutex.Lock()
	defer s.mutex.Unlock()
	total := b.bytes
	for _, other := range s.binaries {
		total += other.bytes
	}
	if _, held := s.binaries[b.BuildID]; held || total > min(s.limit/2, s.limit-MinBytes) || s.used+b.bytes > s.limit {
		return false
	}
	s.binaries[b.BuildID], s.used = b, s.used+b.bytes
	return true
}

// Binaries lists the copies.
func (s *Spool) Binaries() []Binary {
	s.mutex.Lock()
	defer s.mutex.Unlock()
	return slices.Collect(maps.Values(s.binaries))
}

// Release deletes the copy of a binary, if there is one.
func (s *Spool) Release(buildID string) {
	s.mutex.Lock()
	defer s.mutex.Unlock()
	if b, held := s.binaries[buildID]; held {
		os.Remove(b.Path)
		delete(s.binaries, buildID)
		s.used -= b.bytes
	}
}

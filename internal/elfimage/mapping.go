package elfimage

import (
	"fmt"
	"io"
	"io/fs"
	"math"
	"os"
	"slices"
	"sync"
	"syscall"

	"golang.org/x/sys/unix"
)

// Mapping is a mapped file of any kind. Its bytes follow later writes to the file,
// and reading them faults if it is cut short: see [Guard] and [Mapping.Unchanged].
type Mapping struct {
	pages, data []byte
	path        string // Of the archive, for a member.
	opened      stamp

	mutex sync.Mutex
	// detached is set once the bytes were found sound after the path ceased to name the mapped file.
	detached bool
}

// stamp tells whether a file was written.
type stamp struct {
	device, inode uint64
	size          int64
	modified      syscall.Timespec
	changed       syscall.Timespec
}

func stampOf(info fs.FileInfo) stamp {
	stat := info.Sys().(*syscall.Stat_t)
	return stamp{stat.Dev, stat.Ino, stat.Size, stat.Mtim, stat.Ctim}
}

// MapFile maps a file, or ARCHIVE!/MEMBER, until [Mapping.Close].
func MapFile(path string) (*Mapping, error) {
	file, offset, size, err := locate(path)
	if err != nil {
		return nil, err
	}
	defer file.Close()
	info, err := file.Stat()
	if err != nil {
		return nil, err
	}
	m := &Mapping{path: file.Name(), opened: stampOf(info)}
	if size == 0 {
		return m, nil
	}
	slack := offset % int64(os.Getpagesize())
	if m.pages, err = unix.Mmap(int(file.Fd()), offset-slack, int(min(slack+size, math.MaxInt)), unix.PROT_READ, unix.MAP_PRIVATE); err != nil {
		return nil, fmt.Errorf("%s: mapping it: %w", path, err)
	}
	m.data = m.pages[slack:]
	return m, nil
}

// Bytes returns the file's content.
func (m *Mapping) Bytes() []byte { return m.data }

// WriteTo writes the file's content, and lets go of each piece's pages, so that reading a large file whole does not make it resident.
func (m *Mapping) WriteTo(w io.Writer) (written int64, _ error) {
	const pieceBytes = 4 << 20 // A multiple of every page size.
	slack := len(m.pages) - len(m.data)
	for piece := range slices.Chunk(m.pages, pieceBytes) {
		n, err := w.Write(piece[slack:])
		if written, slack = written+int64(n), 0; err != nil {
			return written, err
		}
		if len(m.pages) > pieceBytes {
			_ = unix.Madvise(piece, unix.MADV_DONTNEED) // Only advice. The pages come back if they are touched.
		}
	}
	return written, nil
}

// Close unmaps the file. It may be called again.
func (m *Mapping) Close() error {
	pages := m.pages
	if pages == nil {
		return nil
	}
	m.pages = nil
	return unix.Munmap(pages)
}

// Unchanged reports, for the cost of one stat, that the file was not written since it was mapped.
// A mapping outlives its file's name. Once the name is gone, isSound is asked about the bytes instead.
func (m *Mapping) Unchanged(isSound func() bool) bool {
	if info, err := os.Stat(m.path); err == nil {
		if now := stampOf(info); now.device == m.opened.device && now.inode == m.opened.inode {
			return now == m.opened
		}
	}
	m.mutex.Lock()
	defer m.mutex.Unlock()
	m.detached = m.detached || isSound()
	return m.detached
}

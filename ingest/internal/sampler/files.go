package sampler

import (
	"cmp"
	"errors"
	"fmt"
	"io/fs"
	"maps"
	"os"
	"strings"
	"syscall"
	"time"

	"golang.org/x/sys/unix"

	"github.com/fleetprof/fleetprof/ingest/internal/perfevent"
	"github.com/fleetprof/fleetprof/ingest/internal/procfs"
	"github.com/fleetprof/fleetprof/ingest/internal/track"
	"github.com/fleetprof/fleetprof/ingest/internal/transient"
)

const (
	// maxFiles bounds the build IDs that are remembered by inode.
	maxFiles = 4096
	// offerAgainAfter lets a store that has lost a binary, or is a new one, get it again.
	offerAgainAfter = 6 * time.Hour
	deletedSuffix   = " (deleted)"
)

// files finds the file behind a mapping, in whichever container and even after its deletion.
type files struct {
	warn  func(string)
	known map[fileKey]*knownFile
	vdsos vdsos
	ids   *buildIDs
	// round counts the readings of the rings. A file is looked at once in each, however often it is mapped.
	round int

	// The binaries that were described: those whose files were found or not needed, and the others.
	settled, missed []*track.Binary
	since           time.Time
}

type fileKey struct{ device, inode uint64 }

// knownFile is what an inode held when we last looked. A rebuilt program often gets its old inode.
type knownFile struct {
	buildID string
	path    string
	size    int64
	changed syscall.Timespec
	round   int
}

func newFiles(warn func(string)) *files {
	return &files{warn: warn, ids: new(buildIDs), known: map[fileKey]*knownFile{}, since: time.Now()}
}

// identify returns the build ID of what was mapped at some time, or "". An error is transient.
// It keeps no file open, which would pin its mount.
func (f *files) identify(m perfevent.Mmap, at time.Time, roots func() []string) (string, error) {
	if m.Path == "[vdso]" {
		return f.vdsos.of(m).buildID, nil
	}
	if m.Inode == 0 || !strings.HasPrefix(m.Path, "/") {
		return "", nil
	}
	key := fileKey{m.Device, m.Inode}
	known := f.known[key]
	if known != nil && known.round == f.round && known.path == m.Path {
		return known.buildID, nil
	}
	var transientErr error
	for _, path := range candidates(m, roots()) {
		file, info, err := f.open(path)
		if file == nil {
			transientErr = cmp.Or(transientErr, err)
			continue
		}
		if isMapped(m, path, info, at) {
			return f.learn(key, m, file, info)
		}
		file.Close()
	}
	if transientErr == nil && known != nil && known.path == m.Path {
		return known.buildID, nil
	}
	return "", transientErr
}

func (f *files) learn(key fileKey, m perfevent.Mmap, file *os.File, info fs.FileInfo) (string, error) {
	defer file.Close()
	known, changed := f.known[key], info.Sys().(*syscall.Stat_t).Ctim
	if known == nil || known.size != info.Size() || known.changed != changed {
		id, err := f.buildID(file)
		if err != nil {
			return "", err
		}
		if len(f.known) >= maxFiles {
			maps.DeleteFunc(f.known, func(_ fileKey, k *knownFile) bool { return k.round != f.round })
		}
		known = &knownFile{buildID: id, size: info.Size(), changed: changed}
		f.known[key] = known
	}
	known.path, known.round = m.Path, f.round
	return known.buildID, nil
}

// fetch opens a binary's file for reading, or returns nil. It fills in a build ID that could not be found before.
func (f *files) fetch(b *track.Binary, m perfevent.Mmap, roots []string) *os.File {
	file := f.find(b, m, roots)
	if file == nil {
		f.missed = append(f.missed, b)
	} else {
		f.settled = append(f.settled, b)
	}
	return file
}

func (f *files) find(b *track.Binary, m perfevent.Mmap, roots []string) *os.File {
	if m.Path == "[vdso]" {
		vdso := f.vdsos.of(m)
		b.BuildID = vdso.buildID
		return vdso.open()
	}
	if !strings.HasPrefix(m.Path, "/") {
		return nil
	}
	for _, path := range candidates(m, roots) {
		file, info, _ := f.open(path) // Whatever the cause, a file that is missed is looked for again.
		if file == nil {
			continue
		}
		// Without a build ID to compare, only a file reached through the process itself can be trusted.
		if b.BuildID == "" && isMapFile(path) && isMapped(m, path, info, time.Time{}) {
			b.BuildID, _ = f.buildID(file)
		}
		var readable *os.File
		if b.BuildID != "" {
			if id, _ := f.buildID(file); id == b.BuildID {
				readable, _ = os.Open(procfs.Path(file))
			}
		}
		if file.Close(); readable != nil {
			return readable
		}
	}
	return nil
}

// openBinary opens the file of a mapping that the tracker holds, which has a build ID or an inode, or returns nil. Any goroutine may call it.
func (f *files) openBinary(m perfevent.Mmap, roots []string) *os.File {
	own := files{warn: func(string) {}, ids: f.ids}
	if m.BuildID == "" {
		return own.openMapped(m, roots)
	}
	return own.find(&track.Binary{BuildID: m.BuildID}, m, roots)
}

// openMapped opens the very file that a mapping is of, or returns nil.
func (f *files) openMapped(m perfevent.Mmap, roots []string) *os.File {
	for _, path := range candidates(m, roots) {
		handle, info, _ := f.open(path)
		if handle == nil {
			continue
		}
		var file *os.File
		if isMapped(m, path, info, time.Time{}) {
			file, _ = os.Open(procfs.Path(handle))
		}
		if handle.Close(); file != nil {
			return file
		}
	}
	return nil
}

// retry has the binaries whose files were not found described again, perhaps through another process.
func (f *files) retry() {
	for _, b := range f.missed {
		b.Described = false
	}
	f.missed = nil
}

func (f *files) tidy() {
	if time.Since(f.since) > offerAgainAfter || len(f.settled) > maxFiles {
		f.missed, f.settled, f.since = append(f.missed, f.settled...), nil, time.Now()
	}
}

// candidates lists where the file of a mapping may be. The first takes a capability; exe is for a deleted program without one.
func candidates(m perfevent.Mmap, roots []string) []string {
	folder := procfs.Folder(m.PID)
	paths := []string{fmt.Sprintf("%smap_files/%x-%x", folder, m.Start, m.Start+m.Length)}
	for _, root := range roots {
		paths = append(paths, strings.TrimSuffix(root, "/")+strings.TrimSuffix(m.Path, deletedSuffix))
	}
	return append(paths, folder+"exe")
}

func isMapFile(path string) bool {
	return strings.HasPrefix(path, "/proc/") && strings.Count(path, "/") == 4 && strings.Contains(path, "/map_files/")
}

// isMapped reports whether the file at a path is the one that was mapped, unchanged since.
func isMapped(m perfevent.Mmap, path string, info fs.FileInfo, at time.Time) bool {
	if modified := info.ModTime(); !at.IsZero() && modified.After(at) && modified.Before(time.Now()) && !isMapFile(path) {
		return false
	}
	// On overlayfs and btrfs, stat gives another device, and perhaps other upper bits of the inode.
	if uint32(info.Sys().(*syscall.Stat_t).Ino) == uint32(m.Inode) {
		return true
	}
	target, _ := os.Readlink(path)
	return isMapFile(path) && strings.TrimSuffix(target, deletedSuffix) == strings.TrimSuffix(m.Path, deletedSuffix)
}

// open returns a handle on a regular file, or nil. It opens nothing yet, since a container may have put a pipe or a device there.
// An error is transient.
func (f *files) open(path string) (*os.File, fs.FileInfo, error) {
	fd, err := unix.Open(path, unix.O_PATH|unix.O_CLOEXEC, 0)
	if err != nil {
		if errors.Is(err, unix.EACCES) && !strings.HasPrefix(path, "/proc/") {
			f.warnUnreadable()
		}
		return nil, nil, transient.Only(err)
	}
	file := os.NewFile(uintptr(fd), path)
	info, err := file.Stat()
	if err != nil || !info.Mode().IsRegular() {
		file.Close()
		return nil, nil, transient.Only(err)
	}
	return file, info, nil
}

func (f *files) warnUnreadable() {
	f.warn("some binaries cannot be read, so their code has no names; run as root, or grant CAP_DAC_READ_SEARCH and CAP_SYS_PTRACE")
}

// buildID returns "" for all but an ELF file, so nothing else ever leaves the host. An error is transient.
func (f *files) buildID(handle *os.File) (string, error) {
	file, err := os.Open(procfs.Path(handle))
	if err != nil {
		if errors.Is(err, fs.ErrPermission) {
			f.warnUnreadable()
		}
		return "", transient.Only(err)
	}
	defer file.Close()
	return f.ids.of(file)
}

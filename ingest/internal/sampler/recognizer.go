package sampler

import (
	"errors"
	"os"
	"slices"
	"strings"
	"time"

	"github.com/fleetprof/fleetprof/ingest/internal/perfevent"
	"github.com/fleetprof/fleetprof/ingest/internal/procfs"
	"github.com/fleetprof/fleetprof/ingest/internal/runtimes"
	"github.com/fleetprof/fleetprof/ingest/internal/runtimes/exports"
	"github.com/fleetprof/fleetprof/ingest/internal/runtimes/remote"
	"github.com/fleetprof/fleetprof/ingest/internal/track"
	"github.com/fleetprof/fleetprof/schemas/batch"
)

// recognizeAgainAfter spaces the tries to read one binary through one process.
const recognizeAgainAfter = 30 * time.Second

// recognizer knows which binaries hold a runtime.
type recognizer struct {
	list      []runtimes.Runtime
	processes *processes
	known     map[*track.Binary]recognition
}

type recognition struct {
	holds []runtimes.Runtime
	// failed, if set, is when the binary could not be read through the process pid.
	failed time.Time
	pid    uint32
}

// runtimesIn returns the runtimes in a process's mapping, and whether that could be told.
func (r *recognizer) runtimesIn(pid uint32, mapping track.Mapping) (holds []runtimes.Runtime, certain bool) {
	if mapping.Binary.Origin != batch.Origin_ORIGIN_FILE || !strings.HasPrefix(mapping.Binary.Path, "/") {
		return nil, true
	}
	found, known := r.known[mapping.Binary]
	if !known || !found.failed.IsZero() && (found.pid != pid || time.Since(found.failed) >= recognizeAgainAfter) {
		if found.holds, certain = r.recognize(r.loaded(pid, mapping)); certain {
			found.failed = time.Time{}
		} else {
			found.failed, found.pid = time.Now(), pid
		}
		if r.known == nil || len(r.known) >= maxFiles {
			r.known = map[*track.Binary]recognition{}
		}
		r.known[mapping.Binary] = found
	}
	return found.holds, found.failed.IsZero()
}

func (r *recognizer) recognize(l *loadedBinary) (holds []runtimes.Runtime, certain bool) {
	binary, done, err := l.Open()
	if err != nil {
		return nil, errors.Is(err, exports.ErrNone)
	}
	defer done()
	for _, runtime := range r.list {
		if runtime.Recognizes(binary) {
			holds = append(holds, runtime)
		}
	}
	return holds, binary.Err() == nil
}

// loadersMapping returns the first code of a mapping's file. V8 maps a later part of its own binary a second time, where no symbol lies.
func loadersMapping(code track.Mappings, first track.Mapping) track.Mapping {
	for _, m := range code {
		if m.Binary == first.Binary && m.Offset < first.Offset {
			first = m
		}
	}
	return first
}

// loadedBinary is a watch.Binary.
type loadedBinary struct {
	files   *files
	mapping perfevent.Mmap
	roots   []string
	place   exports.Mapping
}

func (r *recognizer) loaded(pid uint32, mapping track.Mapping) *loadedBinary {
	binary := mapping.Binary
	l := &loadedBinary{
		files: r.processes.files, mapping: binary.Source, roots: r.processes.roots(pid),
		place: exports.Mapping{Path: binary.Path, BuildID: binary.BuildID, Start: mapping.Start, Offset: mapping.Offset},
	}
	l.mapping.PID, l.mapping.Start, l.mapping.Length = pid, mapping.Start, mapping.Limit-mapping.Start
	return l
}

// Open reads the file. A library that an upgrade has deleted takes a capability to open, so its tables are then read from the process.
func (l *loadedBinary) Open() (binary *exports.Binary, done func(), err error) {
	if file := l.files.openBinary(l.mapping, l.roots); file != nil {
		if binary, err = exports.InFile(file, l.place); err != nil {
			file.Close()
		}
		return binary, func() { file.Close() }, err
	}
	base, ok := procfs.FileStart(l.mapping.PID, l.mapping.Start)
	if !ok || l.Replaced() {
		return nil, nil, os.ErrNotExist
	}
	binary, err = exports.InMemory(&remote.Process{PID: l.mapping.PID}, base, l.place)
	return binary, func() {}, err
}

// Replaced reports whether the process is seen to have gone on without the binary, as after an exec.
func (l *loadedBinary) Replaced() bool {
	code, _ := procfs.Code(l.mapping.PID, l.mapping.PID)
	return len(code) > 0 && !slices.ContainsFunc(code, func(m perfevent.Mmap) bool {
		return l.mapping.Start-m.Start < m.Length && (m.Inode == 0 || fileName(m.Path) == fileName(l.mapping.Path)) // Huge pages may have taken its place.
	})
}

// fileName leaves out the folders, which a chroot changes.
func fileName(path string) string {
	return strings.TrimSuffix(path[strings.LastIndexByte(path, '/')+1:], deletedSuffix)
}

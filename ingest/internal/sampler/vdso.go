package sampler

import (
	"bytes"
	"os"

	"golang.org/x/sys/unix"

	"github.com/fleetprof/fleetprof/ingest/internal/perfevent"
	"github.com/fleetprof/fleetprof/ingest/internal/procfs"
	"github.com/fleetprof/fleetprof/ingest/internal/transient"
	"github.com/fleetprof/fleetprof/internal/elfimage/buildid"
)

const maxVDSOBytes = 1 << 20

// vdso is a library that exists only in memory.
type vdso struct {
	buildID string
	image   []byte
}

// vdsos holds the kernel's vDSO for 64-bit tasks, and that for 32-bit ones.
type vdsos struct {
	wide, narrow vdso
	lookedAtOurs bool
}

func (vs *vdsos) at(start uint64) *vdso {
	if start < 1<<32 {
		return &vs.narrow
	}
	return &vs.wide
}

// of returns the vDSO of a mapping. Our own serves for all tasks of our
// width; the other must be read from a task that has it, before it exits.
func (vs *vdsos) of(m perfevent.Mmap) *vdso {
	if !vs.lookedAtOurs {
		self := uint32(os.Getpid())
		code, err := procfs.Code(self, self)
		vs.lookedAtOurs = !transient.Is(err)
		for _, ours := range code {
			if ours.Path == "[vdso]" {
				vs.at(ours.Start).read(ours)
			}
		}
	}
	v := vs.at(m.Start)
	if v.buildID == "" {
		v.read(m)
	}
	return v
}

func (v *vdso) read(m perfevent.Mmap) {
	memory, err := os.Open(procfs.Folder(m.PID) + "mem")
	if err != nil {
		return
	}
	defer memory.Close()
	data := make([]byte, min(m.Length, maxVDSOBytes))
	if _, err := memory.ReadAt(data, int64(m.Start)); err != nil {
		return
	}
	// After an exec something else may lie there, and must not be taken.
	if id := buildid.Of(bytes.NewReader(data)); id != "" && stillMapped(m) {
		v.buildID, v.image = id, data
	}
}

func stillMapped(m perfevent.Mmap) bool {
	code, _ := procfs.Code(m.PID, m.PID)
	for _, now := range code {
		if now.Path == m.Path && now.Start == m.Start {
			return true
		}
	}
	return false
}

// open returns the vDSO as a file, or nil.
func (v *vdso) open() *os.File {
	if v.buildID == "" {
		return nil
	}
	fd, err := unix.MemfdCreate("vdso", unix.MFD_CLOEXEC)
	if err != nil {
		return nil
	}
	file := os.NewFile(uintptr(fd), "[vdso]")
	if _, err := file.Write(v.image); err != nil {
		file.Close()
		return nil
	}
	return file
}

package track

import (
	"math"
	"path"
	"slices"
	"strings"

	"github.com/fleetprof/fleetprof/ingest/internal/perfevent"
	"github.com/fleetprof/fleetprof/schemas/batch"
)

// MaxWriters bounds the generations of forks through which JIT code keeps its names.
const MaxWriters = 8

// Writer is a process whose JIT may have written some of the code in an address space.
type Writer struct {
	PID uint32
	// Dump is the mapping by which it announced a jitdump file, or nil.
	Dump *perfevent.Mmap
	// Until is the time of the fork that took the address space from it, or the greatest.
	Until int64
}

// ownJIT returns the binary that stands for all of a process's anonymous code.
func (p *Process) ownJIT() *Binary {
	if p.jit == nil {
		p.jit = &Binary{
			Path: "[anon]", Origin: batch.Origin_ORIGIN_ANONYMOUS, Source: Source{PID: p.PID},
			Writers: []Writer{{PID: p.PID, Until: math.MaxInt64}},
		}
	}
	return p.jit
}

// inheritJIT gives a child anonymous code of its own, since each side may go on to fill the same addresses.
func (t *Tracker) inheritJIT(child, parent *Process, time uint64) {
	if parent.jit == nil {
		return
	}
	jit := child.ownJIT()
	jit.Writers = append(jit.Writers, parent.jit.Writers[:min(len(parent.jit.Writers), MaxWriters-1)]...)
	jit.Writers[1].Until = int64(time)
	t.unshare(child)
	for i, m := range child.Space.Code {
		if m.Binary == parent.jit {
			child.Space.Code[i].Binary = jit
		}
	}
	t.changed(child.Space)
}

func isJITDump(file string) bool {
	name := path.Base(strings.TrimSuffix(file, " (deleted)"))
	return strings.HasPrefix(name, "jit-") && strings.HasSuffix(name, ".dump")
}

// isJITFile rules out programs and libraries before it asks, since V8 also lists the code that is built into them.
func (t *Tracker) isJITFile(p *Process, m perfevent.Mmap) bool {
	if t.HoldsJIT == nil || !m.Executable || m.BuildID != "" || !strings.HasPrefix(m.Path, "/") {
		return false
	}
	name := path.Base(strings.TrimSuffix(m.Path, " (deleted)"))
	isProgram := len(p.Space.text) == 0 || p.Space.text[0].Binary.Source.Path == m.Path
	if !m.Shared && (isProgram || strings.HasSuffix(name, ".so") || strings.Contains(name, ".so.")) {
		return false
	}
	if p.jit == nil {
		return t.HoldsJIT(new(m), []Writer{{PID: p.PID}})
	}
	return t.HoldsJIT(new(m), p.jit.Writers)
}

// DumpOf returns the mapping by which a process announced a jitdump file, or nil.
func (t *Tracker) DumpOf(pid uint32) *perfevent.Mmap {
	if p := t.processes[pid]; p != nil && p.jit != nil {
		return p.jit.Writers[0].Dump
	}
	return nil
}

// Reconsider asks again whether a process's mappings of a file hold JIT code, whose names may have come since.
func (t *Tracker) Reconsider(pid uint32, file *Binary) {
	p := t.Process(pid)
	for _, mapping := range slices.Clone(p.Space.Code) {
		m := file.Source
		m.PID, m.Start, m.Length, m.Offset = pid, mapping.Start, mapping.Limit-mapping.Start, mapping.Offset
		if mapping.Binary == file && t.isJITFile(p, m) {
			t.Mmap(m)
		}
	}
}

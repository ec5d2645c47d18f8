// Package track owns what is known of a host's processes as time passes:
// their names, and the code that they and the kernel have mapped.
//
// Feed it records in time order. It touches no file.
package track

import (
	"maps"
	"math"
	"slices"
	"strings"

	"github.com/fleetprof/fleetprof/ingest/internal/perfevent"
	"github.com/fleetprof/fleetprof/ingest/internal/symtab"
	"github.com/fleetprof/fleetprof/internal/format/safetext"
	"github.com/fleetprof/fleetprof/schemas/batch"
)

const (
	// KernelPath is the path of the kernel's own binary.
	KernelPath = "[kernel.kallsyms]"
	// lingerNanos is how long a process is kept after its exit, since the kernel samples its teardown.
	lingerNanos = 2e9
	// minSweep is the number of binaries at which those that are no longer mapped are first forgotten.
	minSweep = 4096
)

// Source is the mapping record that a binary was first seen in.
type Source = perfevent.Mmap

// Process is one life of a process ID, from fork or exec on.
type Process struct {
	PID     uint32
	Name    string
	Space   *Space
	Program *Program

	threads int
	jit     *Binary
}

// Tracker follows processes. Make one with New.
type Tracker struct {
	// Kernel holds the kernel, its modules and its BPF programs.
	Kernel Space
	// Member, if set, tells which library of an archive a mapping is of: its
	// path as "ARCHIVE!/MEMBER", and where it starts in the archive.
	Member func(m *perfevent.Mmap) (path string, start uint64, ok bool)
	// HoldsJIT, if set, tells whether a mapping of a file that may be no ELF file holds code that its writers made.
	HoldsJIT func(m *perfevent.Mmap, writers []Writer) bool

	processes map[uint32]*Process
	threads   map[uint32]*Process
	exited    []exit
	binaries  map[binaryKey]*Binary
	sweepAt   int
	versions  uint64
	mappings  mappingCount
}

type exit struct {
	process *Process
	time    uint64
}

type binaryKey struct {
	path, buildID string
	device, inode uint64
	// low keeps the vDSO of 32-bit tasks apart.
	low bool
}

// New returns a tracker that knows of no process.
func New() *Tracker {
	return &Tracker{
		processes: map[uint32]*Process{}, threads: map[uint32]*Process{},
		binaries: map[binaryKey]*Binary{}, sweepAt: minSweep,
	}
}

// Known reports whether anything was seen of the process.
func (t *Tracker) Known(pid uint32) bool { return t.processes[pid] != nil }

// Process returns the process that now has that ID. One not seen before has no name and no code.
func (t *Tracker) Process(pid uint32) *Process {
	p := t.processes[pid]
	if p == nil {
		p = &Process{PID: pid, Space: new(Space), Program: new(Program)}
		if pid == 0 {
			p.Name = "swapper"
		}
		t.processes[pid] = p
	}
	return p
}

// Comm records a new name, and forgets the old program's code on exec.
func (t *Tracker) Comm(c perfevent.Comm) {
	p := t.Process(c.PID)
	t.join(p, c.TID)
	if c.Exec {
		p.Program = new(Program)
		p.Space, p.jit = new(Space), nil
	}
	if c.PID == c.TID || p.Name == "" {
		p.Name = safetext.Text(c.Name)
	}
}

// Fork is ForkAt for a task whose start has no known time.
func (t *Tracker) Fork(task perfevent.Task) { t.ForkAt(task, math.MaxInt64) }

// ForkAt records a new thread or process.
func (t *Tracker) ForkAt(task perfevent.Task, time uint64) {
	if task.PID == task.TID && task.PID != task.ParentPID && !task.Existing {
		child := &Process{PID: task.PID, Space: new(Space), Program: new(Program)}
		if parent := t.processes[task.ParentPID]; parent != nil {
			child.Name, child.Space = parent.Name, parent.Space
			child.Space.shared, child.Program = true, parent.Program
			t.inheritJIT(child, parent, time)
		}
		t.processes[task.PID] = child
	}
	t.join(t.Process(task.PID), task.TID)
}

func (t *Tracker) join(p *Process, tid uint32) {
	if t.threads[tid] != p {
		t.threads[tid] = p
		p.threads++
	}
}

// Exit records the end of a thread. A process is forgotten soon after its last thread.
func (t *Tracker) Exit(task perfevent.Task, time uint64) {
	if p := t.threads[task.TID]; p != nil {
		delete(t.threads, task.TID)
		if p.threads--; p.threads == 0 {
			t.exited = append(t.exited, exit{p, time})
		}
	}
	for ; len(t.exited) > 0 && t.exited[0].time+lingerNanos < time; t.exited = t.exited[1:] {
		if p := t.exited[0].process; p.threads == 0 && t.processes[p.PID] == p {
			delete(t.processes, p.PID)
		}
	}
}

// Retain forgets the processes for which keep is false, as when their exits were never seen.
func (t *Tracker) Retain(keep func(pid uint32) bool) {
	maps.DeleteFunc(t.processes, func(pid uint32, _ *Process) bool { return !keep(pid) })
	maps.DeleteFunc(t.threads, func(_ uint32, p *Process) bool { return t.processes[p.PID] != p })
}

// Mmap records a mapping. One that is not executable only takes the place of code.
func (t *Tracker) Mmap(m perfevent.Mmap) {
	if m.Kernel {
		t.mapKernel(m)
		return
	}
	mapping := span(m.Start, m.Length)
	if mapping.Start == mapping.Limit {
		return
	}
	p := t.Process(m.PID)
	if isJITDump(m.Path) {
		p.ownJIT().Writers[0].Dump, m.Executable = new(m), false
	}
	anonymous := isAnonymous(m.Path) || t.isJITFile(p, m)
	switch {
	case !m.Executable || strings.HasPrefix(m.Path, "[stack"):
		if !p.Space.Code.overlaps(mapping.Start, mapping.Limit) && !p.Space.text.overlaps(mapping.Start, mapping.Limit) {
			return
		}
	case anonymous:
		mapping.Binary, mapping.Offset = p.ownJIT(), m.Start
	default:
		mapping.Binary, mapping.Offset = t.file(m)
		p.Program.mapped(mapping.Binary)
	}
	if p.Space.shared {
		t.unshare(p)
	}
	if original := p.Space.text.Find(m.Start); anonymous && original != nil && original.Binary.Source.Path == m.Path {
		p.Space.apply(span(m.Start, m.Length), false) // It was taken for an ELF file before its names were written.
	}
	t.mappings.added += 2 // It may split another.
	p.Space.apply(mapping, anonymous)
	t.changed(p.Space)
}

func (t *Tracker) unshare(p *Process) {
	p.Space = &Space{Code: slices.Clone(p.Space.Code), text: slices.Clone(p.Space.text)}
	t.mappings.added += max(len(p.Space.Code), len(p.Space.text))
}

func span(start, length uint64) Mapping {
	return Mapping{Start: start, Limit: start + min(length, math.MaxUint64-start)}
}

func (t *Tracker) changed(s *Space) {
	t.versions++
	s.Version = t.versions
}

func isAnonymous(path string) bool {
	for _, prefix := range []string{"//anon", "[anon", "[heap]", "/anon_hugepage", "/dev/zero", "/SYSV", "/dev/ashmem/", "/memfd:jit-", "/memfd:/jit-", "/memfd:doublemapper"} {
		if strings.HasPrefix(path, prefix) {
			return true
		}
	}
	return path == ""
}

// file returns the binary of a mapped file, and the mapping's offset in it.
func (t *Tracker) file(m perfevent.Mmap) (*Binary, uint64) {
	key, origin := binaryKey{path: m.Path, buildID: m.BuildID, device: m.Device, inode: m.Inode}, batch.Origin_ORIGIN_FILE
	if m.Path == "[vdso]" {
		// Old kernels give the vDSO's address for its offset.
		key.low, origin, m.Offset = m.Start < 1<<32, batch.Origin_ORIGIN_VDSO, 0
	} else if t.Member != nil {
		if path, start, ok := t.Member(&m); ok {
			key.path, m.Offset = path, m.Offset-start
		}
	}
	binary := t.binaries[key]
	if binary == nil {
		t.sweep()
		binary = &Binary{Path: safetext.Text(strings.TrimSuffix(key.path, " (deleted)")), BuildID: m.BuildID, Origin: origin, Source: m}
		t.binaries[key] = binary
	}
	return binary, m.Offset
}

// sweep forgets the binaries that no process maps, each time that their number has doubled.
func (t *Tracker) sweep() {
	if len(t.binaries) < t.sweepAt {
		return
	}
	mapped := make(map[*Binary]bool)
	for _, p := range t.processes {
		for _, m := range p.Space.text {
			mapped[m.Binary] = true
		}
	}
	for key, binary := range t.binaries {
		if !mapped[binary] {
			delete(t.binaries, key)
		}
	}
	t.sweepAt = max(minSweep, 2*len(t.binaries))
}

// mapKernel records the kernel or a module. The kernel's path ends in the name
// of the symbol that its offsets count from, and its offset is that symbol's address.
func (t *Tracker) mapKernel(m perfevent.Mmap) {
	mapping, path := span(m.Start, m.Length), m.Path
	if strings.HasPrefix(path, KernelPath) {
		path = KernelPath
		if m.Length == 0 {
			mapping.Limit = math.MaxUint64
		}
		if m.Offset > mapping.Start && m.Offset < mapping.Limit {
			mapping.Start = m.Offset
		}
	}
	if mapping.Start == mapping.Limit {
		return
	}
	m.Start, m.Length = mapping.Start, mapping.Limit-mapping.Start
	mapping.Binary = &Binary{Path: safetext.Text(path), BuildID: m.BuildID, Origin: batch.Origin_ORIGIN_KERNEL, Source: m}
	if anchor, ok := strings.CutPrefix(m.Path, KernelPath); ok && m.Start != 0 && (m.Offset == m.Start || m.Offset == 0) {
		mapping.Binary.Anchor = safetext.Text(anchor)
	}
	var modules Mappings
	if path == KernelPath { // Its range may reach over modules that came first.
		modules = slices.DeleteFunc(slices.Clone(t.Kernel.Code), func(m Mapping) bool { return m.Binary.Path == KernelPath })
	}
	t.Kernel.Code = t.Kernel.Code.Overlay(mapping)
	for _, module := range modules {
		if module.Start > mapping.Start {
			t.Kernel.Code = t.Kernel.Code.Overlay(module)
		}
	}
	t.changed(&t.Kernel)
}

// Ksymbol records a function that the kernel made or removed.
func (t *Tracker) Ksymbol(k perfevent.Ksymbol) {
	mapping := span(k.Start, k.Length)
	if mapping.Start == mapping.Limit {
		return
	}
	if !k.Removed {
		var table symtab.Table
		table.Add(0, k.Length, []byte(k.Name))
		mapping.Binary = &Binary{Path: "[bpf]", Origin: batch.Origin_ORIGIN_KERNEL, Names: symtab.Names{Table: table.Seal()}, Described: true}
	}
	t.Kernel.Code = t.Kernel.Code.Overlay(mapping)
	t.changed(&t.Kernel)
}

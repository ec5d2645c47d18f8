package sampler

import (
	"errors"
	"io/fs"
	"maps"
	"math"
	"os"
	"strings"
	"time"

	"github.com/fleetprof/fleetprof/ingest/internal/perfevent"
	"github.com/fleetprof/fleetprof/ingest/internal/procfs"
	"github.com/fleetprof/fleetprof/ingest/internal/track"
	"github.com/fleetprof/fleetprof/ingest/internal/transient"
)

const (
	// rereadAfter spaces the readings of one process whose code we seem to have lost track of.
	rereadAfter = 2 * time.Second
	// maxAncestors is how far up we look for a process that shares a dead one's container.
	maxAncestors = 4
	// maxRemembered bounds the processes between two tidyings, on a host that forks without pause.
	maxRemembered = 4096
)

// processes keeps the tracker complete. Records tell only what changes, so a process that
// was there before, or whose records were lost, is read from /proc when it is first needed.
type processes struct {
	tracker *track.Tracker
	files   *files
	warn    func(string)
	labeler procfs.Labeler

	known  map[uint32]*process
	tidyAt int
	// losses counts the times that the kernel dropped records.
	losses int
}

type process struct {
	parent uint32
	// born is the time of its fork, if we saw that.
	born time.Time
	// partial says that a transient error kept some of its code from being read or identified.
	partial bool
	// losses is what processes.losses was when we last knew all of its code.
	losses int
	read   time.Time
	labels map[string]string
	// missed is when a tidying first did not find it.
	missed time.Time
}

func newProcesses(tracker *track.Tracker, files *files, warn func(string)) *processes {
	// From a container with the host's PID namespace, the host's files are below its first process.
	return &processes{
		tracker: tracker, files: files, warn: warn, labeler: procfs.Labeler{Roots: []string{"/proc/1/root", ""}},
		known: map[uint32]*process{}, tidyAt: maxRemembered,
	}
}

// nameless reports whether an ID stands for another namespace's process, or for one that is past its exit.
func nameless(pid uint32) bool { return pid == 0 || pid == math.MaxUint32 }

// follow sees each record about processes first, and reports whether the tracker needs no more of it.
func (ps *processes) follow(r perfevent.Record, at time.Time) (done bool) {
	if fields := r.Body(); r.Type() != perfevent.RecordKsymbol && nameless(fields.U32()) {
		return r.Type() != perfevent.RecordLostSamples
	}
	switch r.Type() {
	case perfevent.RecordMmap2:
		m, ok := r.Mmap()
		if ok && ps.known[m.PID] != nil { // Any other is read whole when it is sampled.
			ps.add(m, at)
		}
		return ok
	case perfevent.RecordComm:
		comm, _ := r.Comm()
		if p := ps.known[comm.PID]; comm.Exec && p != nil {
			p.losses = ps.losses
		} else if comm.Exec {
			ps.remember(comm.PID, &process{parent: procfs.Related(comm.PID, "PPid"), losses: ps.losses})
		}
		return ps.known[comm.PID] == nil
	case perfevent.RecordFork:
		task, _ := r.Task()
		if task.PID == task.TID {
			ps.forked(task, at)
		}
		return ps.known[task.PID] == nil
	}
	return false
}

func (ps *processes) forked(task perfevent.Task, at time.Time) {
	delete(ps.known, task.PID)
	if nameless(task.ParentPID) {
		return
	}
	if ps.known[task.ParentPID] == nil {
		ps.read(task.ParentPID, task.ParentPID)
	}
	parent := ps.known[task.ParentPID]
	ps.remember(task.PID, &process{parent: task.ParentPID, born: at, losses: parent.losses, partial: parent.partial})
}

func (ps *processes) born(pid uint32) time.Time {
	if p := ps.known[pid]; p != nil {
		return p.born
	}
	return time.Time{}
}

func (ps *processes) remember(pid uint32, p *process) {
	if len(ps.known) >= ps.tidyAt {
		ps.tidy()
	}
	ps.known[pid] = p
}

func (ps *processes) add(m perfevent.Mmap, at time.Time) {
	id, err := ps.files.identify(m, at, func() []string { return ps.roots(m.PID) })
	if id != "" {
		m.BuildID, m.Device, m.Inode = id, 0, 0
	} else if p := ps.known[m.PID]; err != nil && p != nil {
		ps.readLater(p, err)
	}
	ps.tracker.Mmap(m)
}

func (ps *processes) readLater(p *process, err error) {
	p.partial = true
	ps.warn("some processes cannot be read for the moment, so their stacks are cut until they can: " + transient.Cause(err))
}

// beforeSample makes sure that the tracker knows the sampled process.
func (ps *processes) beforeSample(s *perfevent.Sample) {
	if nameless(s.PID) {
		ps.tracker.Process(s.PID).Name = "unknown"
		return
	}
	p := ps.known[s.PID]
	if p == nil {
		ps.read(s.PID, s.TID)
		return
	}
	// Code that mremap moved has no record. The tracker may also have let go of an ID that is in use again.
	astray := !ps.tracker.Known(s.PID) || s.Mode == perfevent.ModeUser && ps.tracker.Process(s.PID).Space.Code.Find(s.IP) == nil
	if (astray || p.partial || p.losses != ps.losses) && time.Since(p.read) > rereadAfter {
		ps.read(s.PID, s.TID)
	}
}

// read replaces what is known of a process by what /proc says, if it is still there.
// It goes through a thread that has run, since the first may have exited.
func (ps *processes) read(pid, tid uint32) {
	p := ps.known[pid]
	if p == nil {
		p = &process{parent: procfs.Related(pid, "PPid")}
		ps.remember(pid, p)
	}
	p.losses, p.read, p.partial = ps.losses, time.Now(), false
	code, err := procfs.Code(pid, tid)
	if errors.Is(err, fs.ErrPermission) {
		ps.warn("processes of other users that started before the agent have no code, since their maps cannot be read; run as root, or grant CAP_SYS_PTRACE")
	} else if len(code) == 0 && tid != pid {
		code, err = procfs.Code(pid, pid)
	}
	if transient.Is(err) {
		ps.readLater(p, err)
		return
	}
	name := procfs.Line(procfs.Folder(pid) + "comm")
	if name == "" {
		p.partial = len(code) > 0
		return
	}
	if strings.HasPrefix(name, "kworker/") { // /proc adds its work of the moment.
		name = name[:strings.IndexAny(name+"-", "-+")]
	}
	ps.tracker.Comm(perfevent.Comm{PID: pid, TID: pid, Name: name, Exec: len(code) > 0})
	threads, err := procfs.Threads(int(pid))
	p.partial = err != nil
	for _, thread := range threads {
		ps.tracker.Fork(perfevent.Task{PID: pid, ParentPID: pid, TID: uint32(thread), Existing: true})
	}
	for _, m := range code {
		m.PID = pid
		ps.add(m, time.Time{})
	}
	ps.findExecutable(pid)
}

// lineage lists a process and its nearest ancestors. One that has exited most likely had their root and cgroup.
// That is not so of what the first process starts.
func (ps *processes) lineage(pid uint32) []uint32 {
	lineage := []uint32{pid}
	for p := ps.known[pid]; p != nil && p.parent > 1 && len(lineage) <= maxAncestors; p = ps.known[p.parent] {
		lineage = append(lineage, p.parent)
	}
	return lineage
}

// roots lists the folders that a process's paths may count from, ours last.
func (ps *processes) roots(pid uint32) (roots []string) {
	for _, relative := range ps.lineage(pid) {
		roots = append(roots, procfs.Folder(relative)+"root")
	}
	return append(roots, "/")
}

// labels is asked once in each batch, so it follows a process that moves to another cgroup.
func (ps *processes) labels(tracked *track.Process) map[string]string {
	for _, pid := range ps.lineage(tracked.PID) {
		labels, err := ps.labeler.Labels(pid)
		switch p := ps.known[pid]; {
		case err == nil && p != nil:
			p.labels = labels
			return labels
		case p != nil && p.labels != nil:
			return p.labels
		case err == nil || transient.Is(err): // An ancestor stands in only for a process that is gone.
			return labels
		}
	}
	return nil
}

// mappingOf returns where a process has a binary, or else where it was first seen.
func (ps *processes) mappingOf(pid uint32, b *track.Binary) perfevent.Mmap {
	m := b.Source
	for _, mapping := range ps.tracker.Process(pid).Space.Code {
		if mapping.Binary == b {
			m.PID, m.Start, m.Length = pid, mapping.Start, mapping.Limit-mapping.Start
			break
		}
	}
	return m
}

// tidy forgets the processes that have been gone for longer than their records can wait.
func (ps *processes) tidy() {
	const grace = 2 * time.Second
	listed, err := procfs.Processes()
	if err != nil {
		ps.tidyAt = len(ps.known) + maxRemembered
		return
	}
	alive := map[uint32]bool{uint32(os.Getpid()): true}
	for _, pid := range listed {
		alive[uint32(pid)] = true
	}
	maps.DeleteFunc(ps.known, func(pid uint32, p *process) bool {
		if alive[pid] {
			p.missed = time.Time{}
			return false
		}
		if p.missed.IsZero() {
			p.missed = time.Now()
		}
		return !ps.tracker.Known(pid) || time.Since(p.missed) > grace
	})
	ps.tracker.Retain(func(pid uint32) bool { return ps.known[pid] != nil })
	ps.tidyAt = max(maxRemembered, 2*len(ps.known))
}

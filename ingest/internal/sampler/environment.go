package sampler

import (
	"errors"
	"io/fs"
	"path"
	"slices"

	"github.com/fleetprof/fleetprof/ingest/internal/procfs"
	"github.com/fleetprof/fleetprof/ingest/internal/track"
	"github.com/fleetprof/fleetprof/internal/format/safetext"
)

// labels gives all that labels a process's samples, apart from its pod's labels, which may take a while to come.
func (s *Sampler) labels(tracked *track.Process) map[string]string {
	labels := s.config.Naming.labels(s.processes.labels(tracked), s.processes.environment(tracked.PID, s.config.Naming.variables()))
	if s.processes.isKernelThread(tracked.PID) {
		labels["release"] = s.kernelRelease
	}
	s.pods.request(labels)
	return labels
}

func (ps *processes) isKernelThread(pid uint32) bool {
	const kthreadd = 2
	p := ps.known[pid]
	return p != nil && (pid == kthreadd || p.parent == kthreadd) && len(ps.tracker.Process(pid).Space.Code) == 0 && !procfs.Contained()
}

// environment returns the named variables of a process. One that has exited, or
// has gone on to another program, most likely had those of its nearest ancestor.
func (ps *processes) environment(pid uint32, names []string) map[string]string {
	if len(names) == 0 {
		return nil
	}
	for _, relative := range ps.lineage(pid) {
		if !ps.tracker.Known(relative) {
			continue
		}
		tracked := ps.tracker.Process(relative)
		if tracked.Program.Environment != nil {
			return tracked.Program.Environment
		}
		variables, err := procfs.Environment(relative, names)
		running := procfs.Executable(relative)
		switch {
		case errors.Is(err, fs.ErrPermission) && len(procfs.Status(relative, "VmSize")) > 0: // That of a zombie is root's.
			ps.warn("the environment of some processes cannot be read, so it gives them no labels; run as root, or grant CAP_SYS_PTRACE and CAP_DAC_READ_SEARCH")
			return nil
		case running == "":
		case len(tracked.Space.Code) == 0: // The sample is from within the exec.
			return variables
		case mappedAs(tracked, running) != nil:
			tracked.Program.Environment = variables
			return variables
		}
	}
	return nil
}

// mappedAs finds a process's binary by its file's name, since a chroot changes the rest of the path.
func mappedAs(tracked *track.Process, file string) *track.Binary {
	name := path.Base(safetext.Text(file))
	if i := slices.IndexFunc(tracked.Space.Code, func(m track.Mapping) bool { return path.Base(m.Binary.Path) == name }); i >= 0 {
		return tracked.Space.Code[i].Binary
	}
	return nil
}

// findExecutable corrects the tracker's guess for a process that was read from /proc, unless the loader was run as a program.
func (ps *processes) findExecutable(pid uint32) {
	tracked, file := ps.tracker.Process(pid), procfs.Executable(pid)
	if loader, _ := path.Match("ld-*.so*", path.Base(file)); !loader {
		if executable := mappedAs(tracked, file); executable != nil {
			tracked.Program.Executable = executable
		}
	}
}

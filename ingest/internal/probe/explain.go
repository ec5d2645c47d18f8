package probe

import (
	"errors"
	"fmt"
	"strconv"

	"golang.org/x/sys/unix"

	"github.com/fleetprof/fleetprof/ingest/internal/procfs"
)

// ErrUnavailable is in the chain of an error if this host does not let us sample what was asked for at all.
var ErrUnavailable = errors.New("cannot sample")

// explain turns an error of perf_event_open into the next step.
func (p *Probe) explain(s *spec, err error) error {
	branches := s.attr.Branch_sample_type != 0
	switch {
	case errors.Is(err, unix.EMFILE):
		return fmt.Errorf("sampling takes a descriptor for each thread, CPU and event: %w; raise ulimit -n, or sample a --cgroup", err)
	case errors.Is(err, unix.ESRCH):
		return err
	case errors.Is(err, unix.EACCES), errors.Is(err, unix.EPERM):
		return fmt.Errorf("%w %s: %w; %s", ErrUnavailable, p.Scope(), err, p.permissionAdvice(err))
	case errors.Is(err, unix.ENOSYS):
		return fmt.Errorf("%w %s: there is no perf_event_open; it takes a kernel built with CONFIG_PERF_EVENTS, and no sandbox such as gVisor", ErrUnavailable, p.Scope())
	case s.isHardware() && !hasPMU():
		return fmt.Errorf("cannot sample %s: this host has no PMU, as is usual in a virtual machine; leave out --event and --branches, since CPU time needs none", s.name)
	case branches:
		return fmt.Errorf("cannot sample %s with branch stacks: %w; they take LBR, BRBE, or BRS with a kernel built with CONFIG_PERF_EVENTS_AMD_BRS, so try without --branches", s.name, err)
	case s != p.specs[0] && p.pace == nil:
		return fmt.Errorf("cannot sample %s: %w; this processor lacks the event, or can only count it, or not with these modifiers", s.name, err)
	case p.cgroup != nil && (errors.Is(err, unix.EBADF) || errors.Is(err, unix.ENOENT)):
		return fmt.Errorf("%w %s: it is gone, or its hierarchy lacks the perf_event controller (CONFIG_CGROUP_PERF)", ErrUnavailable, p.Scope())
	}
	return fmt.Errorf("%w %s: perf_event_open: %w; it takes Linux 4.1 or later (4.3 for --off-cpu) on x86-64, arm64 or ARM", ErrUnavailable, p.Scope(), err)
}

// Scope says what is sampled, for people.
func (p *Probe) Scope() string {
	switch {
	case p.config.NextExec:
		return "the command"
	case p.config.PID != 0:
		return fmt.Sprintf("process %d", p.config.PID)
	case p.cgroup != nil:
		return "cgroup " + p.cgroup.Name()
	}
	return "the whole host"
}

func (p *Probe) permissionAdvice(err error) string {
	const grant = "run as root, grant CAP_PERFMON (CAP_SYS_ADMIN before Linux 5.8)"
	needed := 0
	if p.perThread() {
		needed = 2
	}
	switch level, _ := strconv.Atoi(procfs.Sysctl("perf_event_paranoid")); {
	case errors.Is(err, unix.EPERM):
		return "a seccomp filter or a security module forbids perf_event_open; give a container --cap-add PERFMON"
	case level > 2: // Debian's and Ubuntu's levels may not heed CAP_PERFMON.
		return fmt.Sprintf("run as root, grant CAP_SYS_ADMIN, or lower the sysctl kernel.perf_event_paranoid from %d to %d", level, needed)
	case level > needed:
		return fmt.Sprintf("%s, or lower the sysctl kernel.perf_event_paranoid from %d to %d", grant, level, needed)
	case p.config.PID != 0:
		return grant + ", or run as the user of that process"
	}
	return grant + ", or let SELinux or AppArmor allow perf_event"
}

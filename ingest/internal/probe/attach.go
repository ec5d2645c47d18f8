package probe

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"unsafe"

	"golang.org/x/sys/unix"

	"github.com/fleetprof/fleetprof/ingest/internal/procfs"
	"github.com/fleetprof/fleetprof/ingest/internal/transient"
	"github.com/fleetprof/fleetprof/schemas/batch"
)

// maxPasses bounds the search for threads that were born while we attached to their parents.
const maxPasses = 4

func (p *Probe) perThread() bool { return p.config.PID != 0 || p.config.NextExec }

func (p *Probe) wholeHost() bool { return !p.perThread() && p.cgroup == nil }

func (p *Probe) attach(cpus []int) error {
	switch {
	case p.config.NextExec:
		return p.attachTarget(unix.Gettid(), cpus)
	case p.config.PID != 0:
		return p.attachTree(cpus)
	case p.cgroup != nil:
		return p.attachTarget(int(p.cgroup.Fd()), cpus)
	}
	return p.attachTarget(-1, cpus)
}

// attachTree attaches to each thread of the process and of its descendants. Later ones inherit
// the events. One that is born meanwhile may get them both ways, which [ring.owners] undoes.
func (p *Probe) attachTree(cpus []int) error {
	attached := map[int]bool{}
	for range maxPasses {
		before := len(attached)
		threads, err := p.threads()
		if err != nil {
			return err
		}
		for _, t := range threads {
			if attached[t.tid] {
				continue
			}
			attached[t.tid] = true
			if err := p.attachTarget(t.tid, cpus); errors.Is(err, unix.EACCES) && t.pid != p.config.PID {
				if !p.sampling {
					p.config.Warn(fmt.Sprintf("process %d, a descendant, is left out: %v", t.pid, err))
				}
			} else if err != nil && !errors.Is(err, unix.ESRCH) {
				return err
			}
		}
		if len(attached) == before {
			break
		}
	}
	return nil
}

type thread struct{ pid, tid int }

// threads lists those of the process and of its descendants, or none once its ID has passed to another.
func (p *Probe) threads() (threads []thread, err error) {
	if life, err := procfs.LifeOf(p.config.PID); transient.Is(err) {
		return nil, err
	} else if life.Started != p.started {
		return nil, nil
	}
	family, err := procfs.Family(p.config.PID)
	for _, pid := range family {
		tids, err := procfs.Threads(pid)
		if err != nil {
			return nil, err
		}
		for _, tid := range tids {
			threads = append(threads, thread{pid, tid})
		}
	}
	return threads, err
}

// attachTarget opens every event for a thread, for a cgroup's descriptor, or with -1 for all.
func (p *Probe) attachTarget(target int, cpus []int) error {
	for i, cpu := range cpus {
		for n, s := range p.specs {
			if s.refusals[cpu] != nil {
				continue
			}
			fd, err := p.open(s, n == 0 && p.pace == nil, target, cpu)
			switch {
			case errors.Is(err, unix.ENODEV) && n == 0 && !p.perThread() && len(p.rings) > 0: // It has just gone offline.
				continue
			case n > 0 && (errors.Is(err, unix.ENOENT) || errors.Is(err, unix.EINVAL) || errors.Is(err, unix.EOPNOTSUPP) || errors.Is(err, unix.ENODEV)):
				s.refusals[cpu] = err
				continue
			case err != nil:
				return p.explain(s, err)
			}
			if err := p.join(s, fd, cpu); err != nil {
				return err
			}
			if p.perThread() && i == 0 && n == 0 {
				p.watched = append(p.watched, fd)
			}
		}
	}
	return nil
}

// join gives an event to its CPU's ring, and starts it.
func (p *Probe) join(s *spec, fd, cpu int) (err error) {
	r := p.rings[cpu]
	if r == nil {
		if r, err = newRing(fd, p.ringBytes, p.clock()); err != nil {
			return err
		}
		r.listen(p.listens(), p.wake)
		p.rings[cpu], r.perThread = r, p.perThread()
		if p.config.PID != 0 {
			r.owners = map[owner]uint64{}
		}
		if !p.perThread() {
			r.watchCPU(cpu)
		}
	}
	if err := r.add(fd, &s.event); err != nil || !p.startsAtOnce(s) {
		return err
	}
	return os.NewSyscallError("enabling a perf event", unix.IoctlSetInt(fd, unix.PERF_EVENT_IOC_ENABLE, 0))
}

// startsAtOnce is false for an event that waits for the exec, or for its turn.
func (p *Probe) startsAtOnce(s *spec) bool {
	if p.pace != nil {
		return s == p.specs[p.pace.chosen]
	}
	return !p.config.NextExec
}

// open opens one event. The first of all finds out what the kernel has and allows.
func (p *Probe) open(s *spec, tracking bool, target, cpu int) (int, error) {
	flags := unix.PERF_FLAG_FD_CLOEXEC
	if p.cgroup != nil {
		flags |= unix.PERF_FLAG_PID_CGROUP
	}
	for {
		attr := p.attr(s, tracking)
		fd, err := unix.PerfEventOpen(&attr, target, cpu, -1, flags)
		switch unsupported := errors.Is(err, unix.EINVAL); {
		case err == nil || len(p.rings) > 0 || p.sampling:
			return fd, err
		case errors.Is(err, unix.EACCES) && !p.UserOnly:
			p.UserOnly = true
		case unsupported && attr.Sample_regs_user&registerVG != 0:
			p.noVG = true
		case unsupported && !p.noLostCount:
			p.noLostCount = true
		case unsupported && !p.noKsymbols:
			p.noKsymbols = true
		default:
			return fd, err
		}
	}
}

const (
	bitKsymbol = unix.CBitFieldMaskBit29
	registerVG = 1 << 46
)

// attr returns an event as the kernel takes it. One event of each target also tracks its processes.
func (p *Probe) attr(s *spec, tracking bool) unix.PerfEventAttr {
	a := s.attr
	a.Size = uint32(unsafe.Sizeof(a))
	a.Sample_type |= unix.PERF_SAMPLE_IDENTIFIER | unix.PERF_SAMPLE_IP | unix.PERF_SAMPLE_TID | unix.PERF_SAMPLE_TIME |
		unix.PERF_SAMPLE_CALLCHAIN | unix.PERF_SAMPLE_REGS_USER | unix.PERF_SAMPLE_STACK_USER
	a.Sample_regs_user, a.Sample_stack_user = userRegisters(p.Arch), uint32(p.config.StackBytes&^7)
	a.Bits |= unix.PerfBitDisabled | unix.PerfBitSampleIDAll | unix.PerfBitUseClockID | unix.PerfBitWatermark
	if p.Arch == batch.Arch_ARCH_ARM { // Its kernel follows a kind of frame that compilers do not make by default.
		a.Bits |= unix.PerfBitExcludeCallchainUser
	}
	a.Clockid, a.Wakeup = unix.CLOCK_MONOTONIC, uint32(min(p.ringBytes/2, 512<<10))
	if p.signalsEachSample() { // A half-full ring still signals too.
		a.Bits, a.Wakeup = a.Bits&^unix.PerfBitWatermark, 1
	}
	if p.noVG {
		a.Sample_regs_user &^= registerVG
	}
	if !p.noLostCount {
		a.Read_format = unix.PERF_FORMAT_LOST
	}
	if p.UserOnly {
		a.Bits |= unix.PerfBitExcludeKernel | unix.PerfBitExcludeHv | unix.PerfBitExcludeCallchainKernel
	}
	if p.perThread() {
		a.Bits |= unix.PerfBitInherit
	}
	if p.config.NextExec && p.pace == nil { // Each later exec would enable a period whose turn it is not.
		a.Bits |= unix.PerfBitEnableOnExec
	}
	if tracking && p.config.OffCPU {
		a.Bits |= unix.PerfBitContextSwitch
	}
	if tracking {
		a.Bits |= unix.PerfBitMmap | unix.PerfBitMmap2 | unix.PerfBitComm | unix.PerfBitCommExec | unix.PerfBitTask
		if !p.noKsymbols && !p.UserOnly {
			a.Bits |= bitKsymbol
		}
	}
	return a
}

func onlineCPUs() ([]int, error) {
	text, err := os.ReadFile("/sys/devices/system/cpu/online")
	if err != nil {
		return nil, fmt.Errorf("listing the CPUs: %w; mount sysfs at /sys", err)
	}
	return parseRanges(string(text))
}

// parseRanges reads a list of the kernel's, such as "0-3,8".
func parseRanges(text string) (numbers []int, err error) {
	for part := range strings.SplitSeq(strings.TrimSpace(text), ",") {
		ends := strings.SplitN(part, "-", 2)
		first, badFirst := strconv.ParseUint(ends[0], 10, 16)
		last, badLast := strconv.ParseUint(ends[len(ends)-1], 10, 16)
		if badFirst != nil || badLast != nil {
			return nil, fmt.Errorf("%q is not a list of ranges", text)
		}
		for n := first; n <= last; n++ {
			numbers = append(numbers, int(n))
		}
	}
	return numbers, nil
}

// openCgroup prefers version 1's perf_event hierarchy: where that is mounted, version 2 lacks the controller.
func openCgroup(name string) (*os.File, error) {
	var candidates []string
	for _, mount := range []string{"/sys/fs/cgroup/perf_event", "/sys/fs/cgroup/unified", "/sys/fs/cgroup"} {
		candidates = append(candidates, filepath.Join(mount, name))
	}
	for _, path := range append(candidates, name) {
		var system unix.Statfs_t
		if unix.Statfs(path, &system) == nil && slices.Contains([]int64{unix.CGROUP_SUPER_MAGIC, unix.CGROUP2_SUPER_MAGIC}, number(system.Type)) {
			return os.OpenFile(path, os.O_RDONLY|unix.O_DIRECTORY, 0)
		}
	}
	return nil, fmt.Errorf("there is no cgroup %q; give a folder below /sys/fs/cgroup, such as system.slice/nginx.service", name)
}

// number widens a field whose type depends on the architecture.
func number[T int32 | int64 | uint32](n T) int64 { return int64(n) }

// reopenCgroup reports whether another cgroup has taken the name, as when a service restarts.
func (p *Probe) reopenCgroup() bool {
	if p.cgroup == nil {
		return false
	}
	current, err := os.Open(p.cgroup.Name())
	if err != nil {
		return false
	}
	old, _ := p.cgroup.Stat()
	now, _ := current.Stat()
	p.cgroup.Close()
	p.cgroup = current
	return !os.SameFile(old, now)
}

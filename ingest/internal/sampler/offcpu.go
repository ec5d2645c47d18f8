package sampler

import (
	"encoding/binary"
	"errors"
	"io/fs"
	"os"
	"slices"
	"time"

	"golang.org/x/sys/unix"

	"github.com/fleetprof/fleetprof/ingest/internal/assemble"
	"github.com/fleetprof/fleetprof/ingest/internal/perfevent"
	"github.com/fleetprof/fleetprof/ingest/internal/procfs"
	"github.com/fleetprof/fleetprof/ingest/internal/runtimes"
	"github.com/fleetprof/fleetprof/schemas/batch"
)

// sleepersPerLook bounds the stacks that are read in one tick.
const sleepersPerLook = 16

// pointerSlots gives the places of SP and PC among perf's registers.
var pointerSlots = map[batch.Arch]uint64{
	batch.Arch_ARCH_X86_64: 1<<7 | 1<<8, batch.Arch_ARCH_ARM64: 1<<31 | 1<<32, batch.Arch_ARCH_ARM: 1<<13 | 1<<15,
}

// offCPU feeds the assembler the context switches, and finds in /proc the sleepers that those do not show.
type offCPU struct {
	*assemble.OffCPU
	sampler  *Sampler
	switches switchQueue

	// lookEvent is the layout of a sample that is read from a sleeper.
	lookEvent     perfevent.Event
	stack, record []byte
	lastLook      time.Time
	// listed is when the threads were last listed, and losses what processes.losses was then.
	listed time.Time
	losses int
}

func newOffCPU(s *Sampler) *offCPU {
	o := &offCPU{OffCPU: s.assembler.TimeSwitches(), sampler: s, stack: make([]byte, s.config.StackBytes&^7)}
	o.lookEvent.SampleType = perfevent.SampleTID | perfevent.SampleRegsUser | perfevent.SampleStackUser
	o.lookEvent.RegsUser = pointerSlots[s.Probe.Arch]
	o.LookNanos = uint64(tickFor(s.config.Config))
	o.Wanted = func(pid, tid uint32) bool { // The kernel's threads sleep for want of work.
		s.processes.beforeSample(&perfevent.Sample{PID: pid, TID: tid})
		return !s.processes.isKernelThread(pid)
	}
	if s.config.NextExec {
		o.listed = time.Now()
	}
	if s.Probe.UserOnly {
		s.warnOnce("context switches cannot be sampled, so short waits off the CPU are counted without stacks; grant CAP_PERFMON or lower the sysctl kernel.perf_event_paranoid to 1")
	}
	return o
}

// advance delivers the switches before a time.
func (o *offCPU) advance(before uint64) error {
	for _, s := range o.switches.popBefore(before) {
		if err := o.Switch(s); err != nil {
			return err
		}
	}
	return nil
}

// caughtUp is called once all other records before the horizon have been delivered.
func (o *offCPU) caughtUp(horizon uint64) error {
	if err := o.advance(horizon); err != nil {
		return err
	}
	o.Reach(horizon)
	if gap := time.Since(o.lastLook); gap >= tickFor(o.sampler.config.Config)/2 {
		o.LookNanos = (7*o.LookNanos + uint64(min(gap, time.Second))) / 8
		o.lastLook = time.Now()
		o.LookAtSleepers(sleepersPerLook, o.look)
	}
	return nil
}

// look makes a sample of a sleeping thread. The kernel tells only two of its registers.
func (o *offCPU) look(pid, tid uint32) (_ *perfevent.Event, _ perfevent.Record, offers runtimes.Offers, _ uint64) {
	sp, pc, err := procfs.BlockedAt(tid)
	if errors.Is(err, fs.ErrPermission) && procfs.Executable(tid) != "" || errors.Is(err, unix.EPERM) {
		o.sampler.warnOnce("some sleeping threads cannot be read, so their time off the CPU may lack stacks; run as root, or grant CAP_SYS_PTRACE and CAP_DAC_READ_SEARCH")
	}
	abi, arch := uint64(perfevent.ABI64), o.sampler.Probe.Arch
	if sp < 1<<32 {
		abi = perfevent.ABI32
	}
	if sp == 0 || abi == perfevent.ABI32 && arch != batch.Arch_ARCH_ARM || uint64(uintptr(sp)) != sp {
		return nil, nil, offers, 0 // It runs, or is a 32-bit task on a 64-bit kernel, or we are.
	}
	stack, le := procfs.ReadStack(tid, sp, o.stack), binary.LittleEndian
	r := le.AppendUint64(o.record[:0], perfevent.RecordSample|uint64(perfevent.ModeUser)<<32)
	for _, word := range [...]uint64{uint64(pid) | uint64(tid)<<32, abi, sp, pc, uint64(len(stack))} {
		r = le.AppendUint64(r, word)
	}
	o.record = le.AppendUint64(append(r, stack...), uint64(len(stack)))
	var sample perfevent.Sample
	if o.lookEvent.Decode(o.record, &sample) {
		offers = o.sampler.runtimes.of(&o.lookEvent, &sample, monotonicNanos())
	}
	return &o.lookEvent, o.record, offers, monotonicNanos()
}

// listThreads begins the waits of threads that were asleep before we came, and ends those
// of threads that have left unseen. It does so now and then, and after records were lost.
func (o *offCPU) listThreads() {
	s := o.sampler
	if time.Since(o.listed) < tidyEvery && o.losses == s.processes.losses {
		return
	}
	tids, err := s.Probe.Threads()
	if err != nil {
		return
	}
	o.listed, o.losses = time.Now(), s.processes.losses
	slices.Sort(tids)
	o.Retain(func(_, tid uint32) bool {
		if _, listed := slices.BinarySearch(tids, int(tid)); listed || s.config.Cgroup != "" {
			return listed
		}
		_, err := os.Stat(procfs.Folder(tid)) // An orphan is no descendant, but is still sampled.
		return !errors.Is(err, fs.ErrNotExist)
	})
	var found []perfevent.Switch
	for _, id := range tids {
		if tid, now := uint32(id), monotonicNanos(); !o.Knows(tid) {
			if pid := procfs.Asleep(tid); pid != 0 {
				found = append(found, perfevent.Switch{Time: now, PID: pid, TID: tid, Out: true, Found: true})
			}
		}
	}
	o.switches.push(found)
}

package assemble

import (
	"bytes"
	"cmp"
	"maps"
	"math"
	"slices"

	"github.com/fleetprof/fleetprof/ingest/internal/perfevent"
	"github.com/fleetprof/fleetprof/ingest/internal/runtimes"
)

const (
	// settleNanos is the longest that time off the CPU waits for its row.
	settleNanos = 30e9
	// maxWaitBytes bounds the samples of threads that are still off the CPU. Past
	// maxLookBytes no sleeper is looked at, so that those who never wake leave room for the others.
	maxWaitBytes, maxLookBytes = 32 << 20, 8 << 20
	// maxTimedThreads is more than a host runs.
	maxTimedThreads = 1 << 20
)

// OffCPU turns context switches into the event "off-cpu". The records of switches give the length
// of every wait, and so exact totals. Samples of some waits give the stacks that share those totals.
type OffCPU struct {
	// Wanted, if set, is asked about each new thread.
	Wanted func(pid, tid uint32) bool
	// LookNanos is the mean time between calls of LookAtSleepers, or 0 if there are none.
	LookNanos uint64

	assembler *Assembler
	threads   map[uint32]*timedThread
	// cached spares most switches the map.
	cached [256]*timedThread
	shares waitShares
	// period is that of the latest sample of a switch.
	period       uint64
	waitBytes    int
	now, settled uint64
}

type timedThread struct {
	pid, tid        uint32
	ignored, exited bool
	// active says that it has switched since the last settling, and looked that its present wait has been looked at.
	active, looked bool

	state waitState
	// began is when it left the CPU, or 0 while it runs. The time before since has been counted.
	began, since uint64
	// stack is of the present wait, or of the coming one while the thread runs.
	stack *waitStack
	group *waitGroup
}

// waitStack is a sample of a wait.
type waitStack struct {
	heldSample
	// period is how many switches the sampling of that time took for one sample, or 0 if it took none.
	period uint64
	offers runtimes.Offers
}

func (s *waitStack) bytes() int { return len(s.record) + heldOfferBytes*len(s.offers.Frames) }

// TimeSwitches makes the Assembler count time off the CPU.
func (a *Assembler) TimeSwitches() *OffCPU {
	a.offCPU = &OffCPU{assembler: a, threads: map[uint32]*timedThread{}}
	return a.offCPU
}

// thread returns nil for one whose time is not counted.
func (o *OffCPU) thread(pid, tid uint32) *timedThread {
	slot := &o.cached[uint8(tid)]
	t := *slot
	if t == nil || t.tid != tid || t.pid != pid {
		if pid == 0 || pid == math.MaxUint32 || tid == math.MaxUint32 { // It is idle, in another namespace, or past its exit.
			return nil
		}
		if t = o.threads[tid]; t == nil || t.pid != pid {
			if o.forget(tid); len(o.threads) >= maxTimedThreads {
				return nil
			}
			t = &timedThread{pid: pid, tid: tid, ignored: o.Wanted != nil && !o.Wanted(pid, tid)}
			o.threads[tid] = t
		}
		*slot = t
	}
	if t.active = true; t.ignored || t.exited {
		return nil
	}
	return t
}

func (o *OffCPU) forget(tid uint32) {
	if t := o.threads[tid]; t != nil {
		o.hold(t, nil)
		delete(o.threads, tid)
		o.cached[uint8(tid)] = nil
	}
}

func (o *OffCPU) hold(t *timedThread, stack *waitStack) {
	if t.stack != nil {
		o.waitBytes -= t.stack.bytes()
	}
	if t.stack = stack; stack != nil {
		o.waitBytes += stack.bytes()
	}
}

// Switch takes the next context switch, in time order with all other records. An error is one from Emit.
func (o *OffCPU) Switch(s perfevent.Switch) error {
	if o.now = max(o.now, s.Time); o.now-o.settled > settleNanos || len(o.shares.groups) > maxWaitGroups {
		if err := o.settle(); err != nil {
			return err
		}
	}
	if s.Found && o.Knows(s.TID) {
		return nil
	}
	t := o.thread(s.PID, s.TID)
	if t == nil {
		return nil
	}
	if s.Out { // If it seems to be off the CPU already, the end of that wait was lost, and its length is unknown.
		t.began, t.since, t.state, t.looked = s.Time, s.Time, sleeping, false
		if s.Preempted {
			t.state = runnable
		}
		return nil
	}
	var err error
	if t.began != 0 {
		err = o.count(t, s.Time)
	}
	t.began = 0
	o.hold(t, nil)
	return err
}

// Sample takes the sample of a thread that is about to leave its CPU. It does not keep r.
func (o *OffCPU) Sample(event *perfevent.Event, r perfevent.Record, s *perfevent.Sample, time uint64, offers runtimes.Offers) {
	o.period = max(s.Period, 1)
	if t := o.thread(s.PID, s.TID); t != nil && o.waitBytes < maxWaitBytes {
		t.began = 0
		o.hold(t, &waitStack{heldSample{event: event, record: event.AppendTrimmed(nil, r), time: time}, o.period, offers})
	}
}

// LookAtSleepers gives stacks to waits whose switch was not sampled: at most limit of them, the longest first.
// look returns a sample of a thread that is asleep, its runtime frames, and a time after both were taken; or nil.
func (o *OffCPU) LookAtSleepers(limit int, look func(pid, tid uint32) (*perfevent.Event, perfevent.Record, runtimes.Offers, uint64)) {
	var sleepers []*timedThread
	for _, t := range o.threads {
		if t.began != 0 && t.state == sleeping && t.stack == nil && !t.looked {
			sleepers = append(sleepers, t)
		}
	}
	slices.SortFunc(sleepers, func(a, b *timedThread) int { return cmp.Compare(a.began, b.began) })
	for _, t := range sleepers[:min(limit, len(sleepers))] {
		if o.waitBytes >= maxLookBytes {
			return
		}
		t.looked = true
		if event, r, offers, time := look(t.pid, t.tid); r != nil {
			o.hold(t, &waitStack{heldSample{event: event, record: bytes.Clone(r), time: time}, o.period, offers})
		}
	}
}

// Knows reports whether a thread is being followed.
func (o *OffCPU) Knows(tid uint32) bool { return o.threads[tid] != nil }

// Retain ends the waits of the threads for which keep is false, as when their exits were never seen.
func (o *OffCPU) Retain(keep func(pid, tid uint32) bool) {
	for tid, t := range o.threads {
		if t.began != 0 && !keep(t.pid, tid) {
			o.forget(tid)
		}
	}
}

// Reach says that all records before a time have come, so that unfinished waits have lasted until then.
func (o *OffCPU) Reach(time uint64) { o.now = max(o.now, time) }

// settle adds rows for all time so far, that of unfinished waits included.
func (o *OffCPU) settle() error {
	o.settled = o.now
	for _, tid := range slices.Sorted(maps.Keys(o.threads)) { // A capture must give the same rows each time.
		t := o.threads[tid]
		if t.began != 0 {
			if err := o.count(t, o.now); err != nil {
				return err
			}
		} else if !t.active {
			o.forget(tid)
		}
		t.active, t.looked, t.group = false, false, nil
	}
	err := o.shareAll(true)
	o.shares = waitShares{}
	return err
}

// running is told of a thread that is on a CPU. If it seems to be waiting, its switch was lost.
func (o *OffCPU) running(tid uint32, time uint64) {
	if t := o.threads[tid]; t != nil && t.began != 0 && t.began < time {
		t.began = 0
		o.hold(t, nil)
	}
}

// follow sees each record that is no sample before the tracker does, while a process's code is still known.
func (o *OffCPU) follow(r perfevent.Record, time uint64) error {
	o.now = max(o.now, time)
	switch r.Type() {
	case perfevent.RecordLost:
		if r.Lost() > 0 { // Any thread may have gone on to another wait meanwhile.
			for _, t := range o.threads {
				o.hold(t, nil)
				t.looked = false
			}
		}
	case perfevent.RecordFork:
		if task, ok := r.Task(); ok && !task.Existing {
			o.forget(task.TID)
		}
	case perfevent.RecordComm:
		if comm, _ := r.Comm(); comm.Exec {
			o.forget(comm.TID)
			return o.shareProcess(comm.PID, true)
		} else if t := o.threads[comm.TID]; t != nil {
			t.group = nil
		}
	case perfevent.RecordExit:
		task, _ := r.Task()
		o.forget(task.TID)
		// Its last switch is yet to come, and begins no wait.
		o.threads[task.TID] = &timedThread{pid: task.PID, tid: task.TID, exited: true, active: true}
		o.cached[uint8(task.TID)] = nil
		if leader := o.threads[task.PID]; leader != nil && leader.exited {
			return o.shareProcess(task.PID, true)
		}
	}
	return nil
}

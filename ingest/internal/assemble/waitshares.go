package assemble

import (
	"maps"
	"math/bits"
	"slices"

	"github.com/fleetprof/fleetprof/ingest/internal/perfevent"
	"github.com/fleetprof/fleetprof/ingest/internal/runtimes"
)

const (
	// lengthClasses sorts waits by length, each class four times as long as the last, from a microsecond on.
	lengthClasses = 14
	// maxShareBytes bounds the samples of finished waits that have no row yet.
	maxShareBytes = 2 << 20
	// maxWaitGroups bounds the groups, of about a kilobyte each, between two settlings.
	maxWaitGroups = 1 << 14
)

type waitState uint8

const (
	sleeping waitState = iota
	runnable
)

// waitEvents stand for "off-cpu" in each state. They are named for the label "state".
var waitEvents = [...]perfevent.Event{sleeping: {Name: "sleeping"}, runnable: {Name: "runnable"}}

// waitShares holds the time that has no row yet. A sample only ever stands for waits of its own process, thread
// label, state and length, so that a long sleep is not blamed on the stack of many short ones.
type waitShares struct {
	processes map[uint32][]*waitGroup
	groups    map[groupKey]*waitGroup
	bytes     int
}

type groupKey struct {
	pid   uint32
	label string
}

type waitGroup struct {
	// tid is one of its threads.
	tid    uint32
	strata [len(waitEvents)][lengthClasses]stratum
}

type stratum struct {
	nanos   uint64
	samples []weightedStack
}

type weightedStack struct {
	*waitStack
	// weight is the length of the wait, divided by the chance that it was sampled.
	weight float64
}

// count counts a thread's present wait up to a time.
func (o *OffCPU) count(t *timedThread, until uint64) error {
	if until <= t.since {
		return nil
	}
	nanos, length, stack := until-t.since, until-t.began, t.stack
	t.since = until
	if stack != nil && stack.time > until { // It may be of a later wait.
		stack = nil
	}
	chance := 0.0
	if stack != nil {
		if chance = o.chance(stack.period, t.state, length); chance == 1 {
			return o.addRow(t.pid, t.tid, t.state, stack, nanos, until)
		}
	}
	if t.group == nil {
		t.group = o.groupOf(t)
	}
	s := &t.group.strata[t.state][min(bits.Len64(length>>10)/2, lengthClasses-1)]
	if s.nanos += nanos; stack == nil {
		return nil
	}
	s.samples = append(s.samples, weightedStack{stack, float64(nanos) / chance})
	if o.shares.bytes += stack.bytes(); o.shares.bytes > maxShareBytes {
		return o.shareAll(false)
	}
	return nil
}

// chance returns how likely a wait is to have a stack: from its switch, or from a look while it lasted.
func (o *OffCPU) chance(period uint64, state waitState, length uint64) float64 {
	missed := 1.0
	if period != 0 {
		missed -= 1 / float64(period)
	}
	if o.LookNanos != 0 && state == sleeping {
		if length >= 2*o.LookNanos {
			return 1
		}
		const uneven = 0.99 // Looks come at uneven times, so a shorter wait may always slip through.
		missed *= 1 - min(float64(length)/float64(o.LookNanos), uneven)
	}
	return max(1-missed, 1e-9)
}

func (o *OffCPU) groupOf(t *timedThread) *waitGroup {
	key, shares := groupKey{pid: t.pid}, &o.shares
	if label := o.assembler.ThreadLabel; label != nil {
		key.label = label(t.pid, t.tid)
	}
	if shares.groups == nil {
		shares.groups, shares.processes = map[groupKey]*waitGroup{}, map[uint32][]*waitGroup{}
	}
	group := shares.groups[key]
	if group == nil {
		group = new(waitGroup)
		shares.groups[key], shares.processes[t.pid] = group, append(shares.processes[t.pid], group)
	}
	group.tid = t.tid
	return group
}

func (o *OffCPU) shareAll(final bool) error {
	for _, pid := range slices.Sorted(maps.Keys(o.shares.processes)) {
		if err := o.shareProcess(pid, final); err != nil {
			return err
		}
	}
	return nil
}

// shareProcess divides a process's time among its samples. If final, time that has none gets a row without a stack.
func (o *OffCPU) shareProcess(pid uint32, final bool) error {
	for _, group := range o.shares.processes[pid] {
		for state := range group.strata {
			var unsampled uint64
			for class := range group.strata[state] {
				s := &group.strata[state][class]
				if err := o.share(pid, group.tid, waitState(state), s); err != nil {
					return err
				}
				if final {
					unsampled, s.nanos = unsampled+s.nanos, 0
				}
			}
			if err := o.addRow(pid, group.tid, waitState(state), nil, unsampled, o.now); err != nil {
				return err
			}
		}
	}
	return nil
}

func (o *OffCPU) share(pid, tid uint32, state waitState, s *stratum) error {
	var weight float64
	for _, sample := range s.samples {
		weight += sample.weight
	}
	total, samples := float64(s.nanos), s.samples
	s.samples = nil
	for i, sample := range samples {
		nanos := min(uint64(total*sample.weight/weight), s.nanos)
		if i == len(samples)-1 {
			nanos = s.nanos
		}
		s.nanos, o.shares.bytes = s.nanos-nanos, o.shares.bytes-sample.bytes()
		if err := o.addRow(pid, tid, state, sample.waitStack, nanos, sample.time); err != nil {
			return err
		}
	}
	return nil
}

func (o *OffCPU) addRow(pid, tid uint32, state waitState, stack *waitStack, nanos, time uint64) error {
	if nanos == 0 {
		return nil
	}
	a, layout := o.assembler, &waitEvents[state]
	if a.sample = (perfevent.Sample{PID: pid, TID: tid}); stack != nil {
		layout = stack.event
		layout.Decode(stack.record, &a.sample)
		a.sample.Branches, a.offers = nil, stack.offers
		defer func() { a.offers = runtimes.Offers{} }()
	}
	return a.addRow(layout, &waitEvents[state], nil, time, nanos)
}

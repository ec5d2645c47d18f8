package probe

import (
	"errors"
	"maps"
	"slices"
	"time"

	"github.com/fleetprof/fleetprof/ingest/internal/perfevent"
)

// An event signals either when its ring is half full or with each sample, and that is fixed when it is opened.
// So the events of CPUs are opened anew to change it. Those of threads cannot be, since an orphan that has inherited
// them would not be found again. They signal each sample from the start, and we choose whether to listen.

// How long rings that we do not listen to have room for the records of a storm of forks, and of switches.
const (
	unheardFor         = 100 * time.Millisecond
	unheardSwitchesFor = 20 * time.Millisecond
)

// signalsEachSample is false for the whole host's switches, since our own waking would be sampled and wake us again.
func (p *Probe) signalsEachSample() bool {
	return p.config.MayBePrompt && (p.prompt || p.perThread()) && (p.pace == nil || !p.wholeHost())
}

// listens is false if the rings signal more than we want, and [Probe.Patience] keeps them from overflowing. Other events than ours may come in any number.
func (p *Probe) listens() bool {
	return p.prompt || !p.signalsEachSample() || len(p.specs) > 1 && p.pace == nil
}

// Patience returns how long the rings may go unread without a signal from [Probe.Wake], at most limit.
func (p *Probe) Patience(limit time.Duration) time.Duration {
	if p.listens() {
		return limit
	}
	if p.config.OffCPU {
		limit = min(limit, unheardSwitchesFor)
	}
	return min(limit, unheardFor, p.period()*time.Duration(p.ringBytes/p.sampleBytes())/3)
}

// SetPrompt says whether [Probe.Wake] is to signal each sample. It takes Config.MayBePrompt, and may read the rings.
func (p *Probe) SetPrompt(prompt bool, take func(*perfevent.Event, perfevent.Record)) {
	if p.prompt == prompt {
		return
	}
	if p.switches != nil {
		p.switches.SetPrompt(prompt, onlySamples(take))
	}
	signalled := p.signalsEachSample()
	p.prompt = prompt
	for _, cpu := range slices.Collect(maps.Keys(p.rings)) {
		if p.signalsEachSample() != signalled {
			p.replace(cpu, take)
		} else {
			p.rings[cpu].listen(p.listens(), p.wake)
		}
	}
}

// replace opens the events of a CPU anew. They overlap with the old ones for a moment, so that no mapping goes unrecorded.
// If that fails, the next [Probe.Refresh] tries again and says why.
func (p *Probe) replace(cpu int, take func(*perfevent.Event, perfevent.Record)) {
	old := p.rings[cpu]
	delete(p.rings, cpu)
	err := p.reattach([]int{cpu})
	old.stop()
	p.drain(old, 0, take)
	old.close()
	if errors.Is(err, errLockedMemory) {
		_ = p.reattach([]int{cpu})
	}
}

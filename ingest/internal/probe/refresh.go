package probe

import (
	"fmt"
	"slices"
	"time"

	"github.com/fleetprof/fleetprof/ingest/internal/perfevent"
)

// Refresh reads all rings, replaces the events that have died or gone silent, and returns warnings. Events die when
// their CPU goes offline, as all but one do on suspend, and when their cgroup is made anew. What fails is tried again next time.
func (p *Probe) Refresh(take func(*perfevent.Event, perfevent.Record)) (warnings []string) {
	p.Read(take)
	if p.switches != nil {
		warnings = p.switches.Refresh(onlySamples(take))
	}
	cpus, err := onlineCPUs()
	if err != nil {
		return []string{"CPUs that come online or go silent are not noticed for the moment: " + err.Error()}
	}
	replaced, silent := p.reopenCgroup(), p.silent()
	for cpu, r := range p.rings {
		clear(r.owners)
		if r.garbled {
			r.garbled = false
			warnings = append(warnings, fmt.Sprintf("the sample buffer of CPU %d held a malformed record, so the rest of its content is lost", cpu))
		}
		if unsampled, isSilent := silent[cpu]; replaced || r.dead() {
			p.retire(cpu, 0, take)
		} else if isSilent {
			warnings = append(warnings, fmt.Sprintf("CPU %d has gone silent: it is busy and gives no samples; its events are opened anew, and the gap is counted as lost", cpu))
			p.retire(cpu, unsampled, take)
		}
	}
	cpus = slices.DeleteFunc(cpus, func(cpu int) bool { return p.rings[cpu] != nil })
	if err := p.reattach(cpus); err != nil {
		warnings = append(warnings, fmt.Sprintf("CPUs %v are not sampled, and are tried again: %v", cpus, err))
	}
	return warnings
}

// retire closes a ring, after handing on the rest of its records and the losses that it has not told of.
func (p *Probe) retire(cpu int, unsampled time.Duration, take func(*perfevent.Event, perfevent.Record)) {
	p.drain(p.rings[cpu], unsampled, take)
	p.detach([]int{cpu})
}

func (p *Probe) drain(r *ring, unsampled time.Duration, take func(*perfevent.Event, perfevent.Record)) {
	p.bytesRead += r.read(&p.scratch, take)
	if lost := max(r.unreported(), uint64(unsampled/p.period())); lost > 0 {
		take(p.clock(), perfevent.LostRecord(lost))
	}
}

func (p *Probe) reattach(cpus []int) error {
	if len(cpus) == 0 {
		return nil
	}
	for _, s := range p.specs {
		for _, cpu := range cpus {
			delete(s.refusals, cpu) // A CPU on its way offline refuses every event.
		}
	}
	err := p.attach(cpus)
	if err != nil {
		p.detach(cpus)
	}
	p.detached = err != nil
	return err
}

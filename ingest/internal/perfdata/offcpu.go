package perfdata

import (
	"slices"

	"github.com/fleetprof/fleetprof/ingest/internal/perfevent"
	"github.com/fleetprof/fleetprof/ingest/internal/runtimes"
)

// hasWaits reports whether the capture has both the records and the samples of context switches.
func (r *reader) hasWaits() bool {
	return slices.ContainsFunc(r.events.List, (*perfevent.Event).SamplesSwitches) &&
		slices.ContainsFunc(r.events.List, func(e *perfevent.Event) bool { return e.Flags&perfevent.FlagContextSwitch != 0 })
}

// addWaits passes over a file once more, for its time off the CPU. Those rows come after
// all others since stores know a file's samples by their ordinals, which must never change.
func (r *reader) addWaits(files [][]byte, result Result) (Result, error) {
	second := newReader(r.ctx, r.Config)
	second.waits, second.clock.lastSample = onlyWaits, r.clock.lastSample
	added, err := second.read(files)
	result.Samples += added.Samples
	return result, err
}

// waits says what a pass over a capture makes of context switches.
type waits int

const (
	noWaits waits = iota
	samplesAndWaits
	onlyWaits
)

// timeWaits hands a sample or a switch to the timing of waits, and reports whether nothing else needs it.
func (r *reader) timeWaits(event *perfevent.Event, record perfevent.Record, time uint64) (done bool, err error) {
	if r.offCPU == nil && r.checkedEvents != len(r.events.List) {
		if r.checkedEvents = len(r.events.List); r.hasWaits() {
			r.offCPU = r.assembler.TimeSwitches()
		}
	}
	if record.IsSwitch() {
		if s, ok := event.Switch(record); ok && r.offCPU != nil {
			err = r.offCPU.Switch(s)
		}
		return true, err
	}
	var sample perfevent.Sample
	if r.offCPU != nil && event.SamplesSwitches() && event.Decode(record, &sample) {
		r.offCPU.Sample(event, record, &sample, time, runtimes.Offers{})
	}
	return r.waits == onlyWaits, nil
}

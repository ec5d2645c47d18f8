package assemble

import (
	"cmp"
	"maps"

	"google.golang.org/protobuf/proto"

	"github.com/fleetprof/fleetprof/ingest/internal/perfevent"
	"github.com/fleetprof/fleetprof/ingest/internal/track"
	"github.com/fleetprof/fleetprof/internal/format/eventname"
	"github.com/fleetprof/fleetprof/internal/format/language"
	"github.com/fleetprof/fleetprof/internal/format/safetext"
	"github.com/fleetprof/fleetprof/schemas/batch"
)

type seriesKey struct {
	// process is nil unless processes have labels of their own.
	process *track.Process
	// program is nil if the executable tells all that is needed of it.
	program      *track.Program
	executable   *track.Binary
	name, thread string
	runtimeError string
	event        *perfevent.Event
	arch         batch.Arch
}

func (a *Assembler) seriesIndex(process *track.Process, event *perfevent.Event, arch batch.Arch) uint32 {
	pending, key := &a.pending, seriesKey{name: process.Name, event: event, arch: arch, runtimeError: a.offers.Failure}
	if a.ProcessLabels != nil {
		key.process = process
	}
	if key.executable = process.Program.Executable; key.executable == nil || a.ProcessLabels != nil {
		key.program = process.Program
	}
	if a.ThreadLabel != nil {
		key.thread = a.ThreadLabel(process.PID, a.sample.TID)
	}
	if key == pending.lastSeriesKey {
		return pending.lastSeries
	}
	index, ok := pending.series[key]
	if !ok {
		series := a.newSeries(process, key)
		index = uint32(len(pending.batch.Series))
		pending.series[key], pending.batch.Series = index, append(pending.batch.Series, series)
		pending.bytes += proto.Size(series) + releaseBytes + entryOverhead
	}
	pending.lastSeriesKey, pending.lastSeries = key, index
	return index
}

func (a *Assembler) newSeries(process *track.Process, key seriesKey) *batch.Series {
	event, arch := key.event, key.arch
	name, modifiers := event.Split()
	name, pmu := eventname.Split(name)
	series := &batch.Series{Process: cmp.Or(process.Name, "unknown"), Arch: arch, Event: safetext.Text(name), Unit: "count"}
	if event.IsClock() {
		series.Unit = "nanoseconds"
		if event == a.firstClock() {
			series.Event = "cpu"
		}
	}
	if event.IsClock() || event.Flags&perfevent.FlagFrequency == 0 {
		series.Period, series.PeriodType, series.PeriodUnit = int64(min(event.FixedPeriod(), 1<<62)), series.Event, series.Unit
	}
	labels := map[string]string{}
	if modifiers != "" {
		labels["modifiers"] = safetext.Text(modifiers)
	}
	if pmu != "" {
		labels[eventname.PMULabel] = safetext.Text(pmu)
	}
	if isWait := event == &waitEvents[sleeping] || event == &waitEvents[runnable]; isWait || event.IsOffCPUTime() {
		// A row's value is no multiple of a period, and says nothing of which code is hot.
		series = &batch.Series{Process: series.Process, Arch: arch, Event: "off-cpu", Unit: "nanoseconds", Kind: batch.Kind_KIND_TOTAL}
		if isWait {
			labels["state"] = event.Name
		}
	}
	if key.thread != "" {
		labels["thread"] = key.thread
	}
	if key.runtimeError != "" {
		labels[language.ErrorLabel] = key.runtimeError
	}
	if a.ProcessLabels != nil {
		maps.Copy(labels, a.ProcessLabels(process))
	}
	maps.Copy(labels, a.Labels)
	series.Service, series.Host = cmp.Or(labels["service"], series.Process), cmp.Or(labels["host"], safetext.Text(a.Host))
	delete(labels, "service")
	delete(labels, "host")
	series.Labels = labels
	return series
}

// firstClock returns the event that counts as CPU time. A second clock would double it.
func (a *Assembler) firstClock() *perfevent.Event {
	for _, event := range a.Events.List {
		if event.IsClock() {
			return event
		}
	}
	return nil
}

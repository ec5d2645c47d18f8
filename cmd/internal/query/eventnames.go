package query

import (
	"slices"

	"github.com/apache/arrow/go/v17/arrow"

	"github.com/fleetprof/fleetprof/internal/archive/selector"
	"github.com/fleetprof/fleetprof/internal/format/eventname"
	"github.com/fleetprof/fleetprof/internal/table/columns"
)

// underEveryName widens each condition event="NAME" to both ways in which a hardware event is stored.
// cycles takes the rows of every PMU, and cpu_core/cycles/ those of one.
func underEveryName(conditions selector.Selector) (widened selector.Selector) {
	for _, m := range conditions {
		if m.Name != "event" || m.Operator != "=" || m.Value == defaultEvent {
			widened = append(widened, m)
			continue
		}
		event, pmu := eventname.Split(m.Value)
		spellings, err := selector.Pattern("event", eventname.Spellings(event, pmu))
		if err != nil { // The name is not UTF-8, and so no PMU's.
			spellings = m
		}
		if widened = append(widened, spellings); pmu != "" {
			ofPMU := selector.Equal(eventname.PMULabel, pmu)
			ofPMU.OnlyForEvent = event
			widened = append(widened, ofPMU)
		}
	}
	return widened
}

// sameEvent reports whether two names differ at most in their PMU.
func sameEvent(a, b string) bool {
	a, _ = eventname.Split(a)
	b, _ = eventname.Split(b)
	return a == b
}

// withEventName returns a record whose rows all have one name for their event.
func withEventName(record arrow.Record, name string) arrow.Record {
	if !slices.ContainsFunc(usedTexts(columns.Named(record, "event").Leaves[0]), func(stored string) bool { return stored != name }) {
		return record
	}
	events := columns.Leaf{Dictionary: new(columns.Dictionary), Int32s: make([]int32, record.NumRows())}
	events.Dictionary.Add(name)
	return columns.Record(record.Schema(), int(record.NumRows()), func(field arrow.Field) columns.Column {
		if field.Name == "event" {
			return columns.Scalar(events)
		}
		return columns.Named(record, field.Name)
	})
}

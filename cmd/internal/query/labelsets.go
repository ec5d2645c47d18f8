package query

import (
	"context"
	"fmt"
	"strings"

	"github.com/fleetprof/fleetprof/internal/archive"
)

// LabelSet is an event, without its count of samples, and values that some labels take together in its rows.
type LabelSet struct {
	Event  Event
	Values []string
}

type groupedEvent struct {
	group int32
	event Event
}

// labelSets holds each [LabelSet] once.
type labelSets struct {
	grouper grouper
	seen    map[groupedEvent]struct{}
}

func newLabelSets(labels []string) *labelSets {
	return &labelSets{grouper{labels: labels}, map[groupedEvent]struct{}{}}
}

func (l *labelSets) bytes() int64 {
	const bytesPerSet, bytesPerValue = 512, 128
	return l.grouper.bytes + int64(len(l.seen)*(bytesPerSet+bytesPerValue*len(l.grouper.labels)))
}

// LabelSets lists the combinations of an event and the given labels in a selection, in no order.
func (e *Engine) LabelSets(ctx context.Context, of Selection, labels []string) ([]LabelSet, error) {
	all := newLabelSets(labels)
	err := eachPartial(ctx, e, e.request(of, archive.DetailFor(labels...)), fmt.Sprintf("label sets %q", labels), func(scan scanFunc) (*labelSets, error) {
		partial := newLabelSets(labels)
		return partial, scan(func(group *archive.Group) error {
			if err := partial.add(group); err != nil {
				return err
			}
			return e.allow(partial.bytes())
		})
	}, func(partial *labelSets) error {
		groups := all.grouper.adopt(partial.grouper.groups)
		for set := range partial.seen {
			all.seen[groupedEvent{groups[set.group], set.event}] = struct{}{}
		}
		return e.allow(all.bytes())
	})
	if err != nil {
		return nil, err
	}
	sets := make([]LabelSet, 0, len(all.seen))
	for set := range all.seen {
		sets = append(sets, LabelSet{set.event, all.grouper.values(set.group)})
	}
	return sets, nil
}

func (l *labelSets) add(rows archive.Rows) error {
	read, err := rows.Columns("event", "unit", "kind")
	if err != nil {
		return err
	}
	groups, err := l.grouper.of(rows)
	if err != nil {
		return err
	}
	var last groupedEvent
	for row := range rows.Len() {
		set := groupedEvent{event: Event{Name: read[0].Text(row), Unit: read[1].Text(row), Kind: read[2].Text(row)}}
		if groups != nil {
			set.group = groups[row]
		}
		if row > 0 && set == last {
			continue
		}
		last = set
		if _, seen := l.seen[set]; !seen {
			set.event = Event{Name: strings.Clone(set.event.Name), Unit: strings.Clone(set.event.Unit), Kind: strings.Clone(set.event.Kind)}
			l.seen[set] = struct{}{}
		}
	}
	return nil
}

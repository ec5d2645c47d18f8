package archive

import (
	"context"
	"encoding/json"
	"maps"
	"slices"
	"strings"
	"time"

	"github.com/fleetprof/fleetprof/internal/table/columns"
)

// unnamedKey is where a file's metadata lists the build IDs whose frames better symbols could improve.
const unnamedKey = "fleetprof.unnamed"

// Description is what the index is to say of a file.
type Description struct {
	Hours       Hours
	First, Last int
	ServiceRows map[string]int64
	Unnamed     []string
}

// Describe reads the times and the services of a file of a date.
func (f *File) Describe(ctx context.Context, date time.Time) (Description, error) {
	const lastMinute = int(day/time.Minute) - 1
	d, unnamed := Description{First: lastMinute, ServiceRows: map[string]int64{}}, map[string]bool{}
	listed, known := f.Lookup(unnamedKey)
	known = known && json.Unmarshal([]byte(listed), &d.Unnamed) == nil
	table := TableOf(f.key).Base()
	err := f.Scan(ctx, &Request{Table: table, only: []string{"build_ids"}}, func(group *Group) error {
		read, err := group.Columns("time", "service")
		if err != nil {
			return err
		}
		times := read[0].Leaves[0].Int64s
		for row, micros := range times {
			if row > 0 && micros == times[row-1] {
				continue
			}
			minute := min(max(int((micros-date.UnixMicro())/time.Minute.Microseconds()), 0), lastMinute)
			d.Hours, d.First, d.Last = d.Hours|hourAt(micros), min(d.First, minute), max(d.Last, minute)
		}
		countTexts(read[1].Leaves[0], func(service string, rows int64) { d.ServiceRows[strings.Clone(service)] += rows })
		if known || table != Samples {
			return nil
		}
		// A file of the first release does not say, so any of its build IDs may lack names.
		if read, err = group.Columns("build_ids"); err == nil {
			countTexts(read[0].Leaves[0], func(buildID string, _ int64) { unnamed[strings.Clone(buildID)] = true })
		}
		return err
	})
	if !known {
		delete(unnamed, "")
		d.Unnamed = slices.Sorted(maps.Keys(unnamed))
	}
	return d, err
}

// hourAt returns the hour of a time in microseconds since 1970.
func hourAt(micros int64) Hours {
	const hour, day = int64(time.Hour / time.Microsecond), int64(day / time.Microsecond)
	return 1 << ((micros%day + day) % day / hour)
}

func countTexts(leaf columns.Leaf, visit func(text string, count int64)) {
	if leaf.Dictionary.Len() == 1 && leaf.Len() > 0 {
		visit(leaf.Text(0), int64(leaf.Len()))
		return
	}
	counts := make([]int64, leaf.Dictionary.Len())
	for _, code := range leaf.Int32s {
		counts[code]++
	}
	for code, count := range counts {
		if count > 0 {
			visit(leaf.Dictionary.Text(int32(code)), count)
		}
	}
}

// Enter adds a file's services and build IDs to the index, and returns its entry.
func (x *Index) Enter(d Description, namedAt time.Time) *Entry {
	entry := &Entry{Hours: d.Hours, First: d.First, Last: d.Last, Services: place(&x.Services, slices.Sorted(maps.Keys(d.ServiceRows)))}
	x.ServiceRows = append(x.ServiceRows, make([]int64, len(x.Services)-len(x.ServiceRows))...)
	for service := range entry.Services.EachSet() {
		rows := d.ServiceRows[x.Services[service]]
		x.ServiceRows[service] += rows
		entry.Rows += rows
	}
	if len(d.Unnamed) > 0 {
		entry.Unnamed, entry.NamedAt = place(&x.BuildIDs, d.Unnamed), max(namedAt.Unix(), 0)
	}
	return entry
}

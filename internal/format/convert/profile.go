package convert

import (
	"slices"
	"sync"

	"github.com/google/pprof/profile"

	"github.com/fleetprof/fleetprof/schemas/batch"
)

// Profile is a valid pprof profile. Its samples, locations and functions lie in flat tables, and refer to each other by index.
type Profile struct {
	// Header has all but those three.
	Header *profile.Profile
	// labelSets holds samples that have only labels. The first has none.
	labelSets []*profile.Sample
	*tables
}

// tables is the memory of one profile, which the next can use again.
type tables struct {
	samples []sampleRow
	// stacks holds the indexes of the samples' locations end to end, and values likewise their values.
	stacks    []uint32
	values    []int64
	locations []locationRow
	lines     []lineRow
	functions []functionRow

	// What the reader works on.
	messages                 [fieldStringTable + 1][][]byte
	strings                  []string
	locationIDs, functionIDs idIndex

	// What the builder is given. It keeps none of this.
	frames       []batch.Frame
	frameLines   []batch.Line
	linePointers []*batch.Line
}

type sampleRow struct {
	stackStart, stackEnd int
	labelSet             int
}

type locationRow struct {
	address            uint64
	mapping            *profile.Mapping
	lineStart, lineEnd int
}

type lineRow struct {
	function uint32
	number   uint32
}

type functionRow struct {
	name, systemName, file string
	startLine              uint32
	// cleaned says that the texts are those of a batch's line. nameBytes is then what they were counted as before.
	cleaned   bool
	nameBytes int32
}

// maxIdleTableBytes is several times what an SDK's upload needs. Larger tables are left to the collector, since no upload is charged for idle ones.
const maxIdleTableBytes = 4 << 20

var idleTables = sync.Pool{New: func() any { return new(tables) }}

func newProfile(header *profile.Profile) *Profile {
	return &Profile{Header: header, labelSets: []*profile.Sample{{}}, tables: idleTables.Get().(*tables)}
}

// release ends the use of a profile.
func (p *Profile) release() {
	t := p.tables
	p.tables = nil
	bytes := 8*cap(t.values) + 4*cap(t.stacks) + rowMemory*(cap(t.samples)+cap(t.locations)+cap(t.functions)+cap(t.strings)) +
		8*cap(t.lines) + frameLineMemory*cap(t.frameLines) + frameMemory*cap(t.frames)
	for i := range t.messages {
		bytes += 24 * cap(t.messages[i])
		empty(&t.messages[i])
	}
	if bytes > maxIdleTableBytes {
		return
	}
	t.samples, t.stacks, t.values, t.lines = t.samples[:0], t.stacks[:0], t.values[:0], t.lines[:0]
	t.locationIDs.sparse, t.functionIDs.sparse = nil, nil
	empty(&t.locations)
	empty(&t.functions)
	empty(&t.strings)
	empty(&t.frames)
	empty(&t.frameLines)
	empty(&t.linePointers)
	idleTables.Put(t)
}

// empty keeps a table's room, and nothing that it points to.
func empty[T any](table *[]T) {
	clear(*table)
	*table = (*table)[:0]
}

// reserve gives an empty table room for n rows.
func reserve[T any](table *[]T, n int) {
	if cap(*table) < n {
		*table = make([]T, 0, n+n/8) // The next upload is about as large.
	}
}

// valuesOf returns a sample's value of each type.
func (p *Profile) valuesOf(sample int) []int64 {
	n := len(p.Header.SampleType)
	return p.values[sample*n : (sample+1)*n]
}

// anySample reports whether the values of some sample pass a test.
func (p *Profile) anySample(test func(values []int64) bool) bool {
	for i := range p.samples {
		if test(p.valuesOf(i)) {
			return true
		}
	}
	return false
}

// AddScaledType adds a sample type, whose values are those of the first times scale.
func (p *Profile) AddScaledType(added *profile.ValueType, scale int64) {
	values := make([]int64, 0, len(p.values)+len(p.samples))
	for i := range p.samples {
		own := p.valuesOf(i)
		values = append(append(values, own...), Scaled(own[0], scale))
	}
	p.Header.SampleType, p.values = append(p.Header.SampleType, added), values
}

// Flatten returns a valid profile of package profile as a Profile.
func Flatten(from *profile.Profile) *Profile {
	p := newProfile(&profile.Profile{
		SampleType: slices.Clone(from.SampleType), DefaultSampleType: from.DefaultSampleType, Mapping: from.Mapping, Comments: from.Comments,
		DropFrames: from.DropFrames, KeepFrames: from.KeepFrames, TimeNanos: from.TimeNanos, DurationNanos: from.DurationNanos,
		PeriodType: from.PeriodType, Period: from.Period,
	})
	functions, locations := map[*profile.Function]uint32{}, make(map[*profile.Location]uint32, len(from.Location))
	reserve(&p.locations, len(from.Location))
	for i, location := range from.Location {
		start := len(p.lines)
		for _, line := range location.Line {
			f := line.Function
			if _, known := functions[f]; !known {
				functions[f] = uint32(len(p.functions))
				p.functions = append(p.functions, functionRow{name: f.Name, systemName: f.SystemName, file: f.Filename, startLine: lineNumber(f.StartLine)})
			}
			p.lines = append(p.lines, lineRow{functions[f], lineNumber(line.Line)})
		}
		locations[location], p.locations = uint32(i), append(p.locations, locationRow{location.Address, location.Mapping, start, len(p.lines)})
	}
	reserve(&p.samples, len(from.Sample))
	for _, sample := range from.Sample {
		row := sampleRow{stackStart: len(p.stacks), stackEnd: len(p.stacks) + len(sample.Location)}
		for _, location := range sample.Location {
			p.stacks = append(p.stacks, locations[location])
		}
		if len(sample.Label)+len(sample.NumLabel) > 0 {
			row.labelSet, p.labelSets = len(p.labelSets), append(p.labelSets, sample)
		}
		p.samples, p.values = append(p.samples, row), append(p.values, sample.Value...)
	}
	return p
}

package stages

import (
	"maps"
	"slices"

	"github.com/fleetprof/fleetprof/aggregate"
	"github.com/fleetprof/fleetprof/internal/limit/saturate"
)

// Stats says how well samples were unwound and named. All its numbers count
// samples, or frames once for each sample. The zero value is empty.
type Stats struct {
	Samples int64
	// Lost counts the samples that the kernel or a producer lost before they were sent.
	Lost int64
	// Frames counts physical frames, and NamedFrames those whose function is known.
	Frames, NamedFrames int64
	// Stops counts how walks ended.
	Stops map[Stop]int64
	// Leaves counts the samples in each innermost function.
	Leaves map[Leaf]int64
	// Unnamed counts the samples that have a nameless frame in a binary.
	Unnamed map[Binary]int64
	// Missing says why a binary's file could not be found.
	Missing map[Binary]string
	// Problems holds the first damage that was found in a binary's files.
	Problems map[Binary]string
	// Advice says what to do about the walks that ended at a stop, for their kind of code and of recording.
	// A worker gives none unless [WorkerOptions.OnCommit] is set.
	Advice map[Stop]string
	// CopyBytes is the size of the largest stack copy that ran out at a stop, which its advice is for.
	CopyBytes map[Stop]int64
}

// Stop is how a walk ended. Binary is where, unless the walk was complete.
type Stop struct{ Reason, Binary string }

// Leaf is a function in which an event was sampled.
type Leaf struct{ Event, Function string }

// Binary is a binary as a host had it. All kernels and their modules count as one, with only Kernel set.
type Binary struct {
	Path, BuildID string
	Kernel        bool
}

func binaryOf(location *aggregate.Location) Binary {
	if location.Kernel {
		return Binary{Kernel: true}
	}
	return Binary{Path: location.Binary, BuildID: location.BuildID}
}

func (s *Stats) init() {
	if s.Stops == nil {
		s.Stops, s.Leaves, s.Unnamed = map[Stop]int64{}, map[Leaf]int64{}, map[Binary]int64{}
		s.Missing, s.Problems = map[Binary]string{}, map[Binary]string{}
	}
	if s.Advice == nil {
		s.Advice, s.CopyBytes = map[Stop]string{}, map[Stop]int64{}
	}
}

// Add adds other to s.
func (s *Stats) Add(other Stats) {
	s.init()
	add(&s.Samples, other.Samples)
	add(&s.Lost, other.Lost)
	add(&s.Frames, other.Frames)
	add(&s.NamedFrames, other.NamedFrames)
	addCounts(s.Stops, other.Stops)
	addCounts(s.Leaves, other.Leaves)
	addCounts(s.Unnamed, other.Unnamed)
	maps.Copy(s.Missing, other.Missing)
	maps.Copy(s.Problems, other.Problems)
	for stop, advice := range other.Advice {
		if other.CopyBytes[stop] >= s.CopyBytes[stop] {
			s.Advice[stop], s.CopyBytes[stop] = advice, other.CopyBytes[stop]
		}
	}
}

func add(total *int64, count int64) { *total = saturate.Add(*total, count) }

func addTo[K comparable](totals map[K]int64, key K, count int64) {
	totals[key] = saturate.Add(totals[key], count)
}

func addCounts[K comparable](into, from map[K]int64) {
	for key, count := range from {
		addTo(into, key, count)
	}
}

func (s *Stats) observeLeaves(rows []aggregate.Row) {
	for i := range rows {
		addTo(s.Leaves, Leaf{rows[i].Series.Event, rows[i].Stack.Locations[0].Frames[0].Function}, rows[i].Samples)
	}
}

// unnamedCounter counts, for each binary, the samples that have a nameless frame in it.
type unnamedCounter struct {
	byBinary map[Binary]*unnamedIn
	// recent spares most look-ups, since stacks go back and forth between a few binaries.
	recent [4]*unnamedIn
}

type unnamedIn struct {
	Binary
	samples int64
	lastRow *aggregate.Row
}

func (c *unnamedCounter) add(binary Binary, row *aggregate.Row) {
	i := slices.IndexFunc(c.recent[:], func(in *unnamedIn) bool { return in != nil && in.Binary == binary })
	if i < 0 {
		if c.byBinary[binary] == nil {
			c.byBinary[binary] = &unnamedIn{Binary: binary}
		}
		copy(c.recent[1:], c.recent[:])
		i, c.recent[0] = 0, c.byBinary[binary]
	}
	if in := c.recent[i]; in.lastRow != row {
		in.samples, in.lastRow = saturate.Add(in.samples, row.Samples), row
	}
}

func (s *Stats) observe(rows []aggregate.Row, binaries []openBinary) {
	s.init()
	unnamed := unnamedCounter{byBinary: map[Binary]*unnamedIn{}}
	for i := range rows {
		row := &rows[i]
		locations := row.Stack.Locations
		stop := Stop{Reason: row.Unwind}
		if row.Unwind != aggregate.Complete {
			stop.Binary = stopLocation(row.Unwind, locations).Binary
		}
		add(&s.Samples, row.Samples)
		addTo(s.Stops, stop, row.Samples)
		add(&s.Frames, saturate.Multiply(row.Samples, int64(len(locations))))

		var last *aggregate.Location
		var named int64
		for _, location := range locations {
			if location.Named() {
				named++
			} else if last == nil || last.Binary != location.Binary {
				last = location
				unnamed.add(binaryOf(location), row)
			}
		}
		add(&s.NamedFrames, saturate.Multiply(row.Samples, named))
	}
	for binary, in := range unnamed.byBinary {
		addTo(s.Unnamed, binary, in.samples)
	}
	for _, opened := range binaries {
		binary := Binary{Path: opened.Path, BuildID: opened.BuildId}
		if opened.missing != "" {
			s.Missing[binary] = opened.missing
		}
		if problems := opened.problems(); len(problems) > 0 {
			s.Problems[binary] = problems[0].Error()
		}
	}
}

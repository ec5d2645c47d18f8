package batch

import (
	"crypto/rand"
	"errors"
	"fmt"
	"slices"
	"time"

	"google.golang.org/protobuf/proto"

	"github.com/fleetprof/fleetprof/internal/limit/expansion"
)

// A Builder cuts by an upper bound on the size before compression, so that a batch is sure to fit.
const (
	builderBytes = MaxEncodedBytes - 16<<10
	// builderExpandedBytes leaves room for names to grow, as they are demangled and escaped.
	builderExpandedBytes = expansion.MaxBatchBytes / 8
	// Upper bounds on an entry in the fixed columns, on one location index, and on what surrounds a table's entry.
	rowBytes      = 48
	indexBytes    = 3
	entryOverhead = 24
)

// Frame is one frame of a stack. It has an address in a binary, or names, or both.
type Frame struct {
	// Binary may be nil.
	Binary *Binary
	// Address is a file offset in Binary, ready to look up. [Frames] makes it from a run-time address.
	Address uint64
	// ELFAddress says that Address is an ELF address instead.
	ELFAddress bool
	// Lines names the frame, innermost first. If there are none, a worker looks the address up.
	Lines []*Line
}

// Region places a binary's bytes from Offset on at the addresses from Start
// up to Limit, as a line of /proc/PID/maps does.
type Region struct {
	Binary               *Binary
	Start, Limit, Offset uint64
}

// Frames returns the frames of a stack of run-time addresses: a program counter,
// then return addresses, which it steps back into their calls. On 32-bit ARM, clear the Thumb bit first.
func Frames(regions []Region, stack []uint64) []*Frame {
	frames := make([]*Frame, len(stack))
	for i, address := range stack {
		if i > 0 {
			address--
		}
		frames[i] = &Frame{Address: address}
		if at := slices.IndexFunc(regions, func(r Region) bool { return r.Start <= address && address < r.Limit }); at >= 0 {
			frames[i].Binary, frames[i].Address = regions[at].Binary, address-regions[at].Start+regions[at].Offset
		}
	}
	return frames
}

// Entry is what [Builder.Add] takes: one stack and its weight.
type Entry struct {
	// Series holds the event and the labels.
	Series *Series
	Time   time.Time
	// Stack is leaf first, and has at most [MaxDepth] frames.
	Stack []*Frame
	// Count is how many samples the entry stands for, and Value their total in the series' unit.
	Count, Value int64
	// Snapshot is for gauges: set it on one entry of each snapshot, for each event and source. See [SampleLabelUnit].
	Snapshot bool
}

// Builder makes batches out of stacks that a producer has already unwound.
// It has a fresh identity, numbers the samples, and cuts the batches so that
// each fits [Encode]'s limits and lies within one UTC day.
//
// A series, binary or frame that is given again by the same pointer is sent
// once in each batch, and must not change in between. All text must be UTF-8.
// A Builder is not safe for concurrent use.
type Builder struct {
	emit     func(*Batch) error
	producer []byte
	ordinal  uint64

	batch    *Batch
	bytes    int
	expanded int64
	day      time.Time
	micros   int64
	series   map[*Series]uint32
	binaries map[*Binary]uint32
	// frames is nil until the batch has an entry.
	frames *frameTable
}

// NewBuilder returns a Builder that hands each full batch to emit, which may keep it.
// Publish them in that order. If emit fails, its batch is dropped, and the Builder can go on.
func NewBuilder(emit func(*Batch) error) *Builder {
	b := &Builder{emit: emit, producer: make([]byte, ProducerBytes)}
	rand.Read(b.producer)
	b.reset()
	return b
}

func (b *Builder) reset() {
	b.batch = &Batch{Version: Version, Producer: slices.Clone(b.producer), FirstOrdinal: b.ordinal, Samples: new(Samples)}
	b.bytes, b.expanded, b.micros = 0, 0, 0
	b.series, b.binaries, b.frames = map[*Series]uint32{}, map[*Binary]uint32{}, nil
}

// Add adds an entry, after emitting the batch so far if there is no room in it.
func (b *Builder) Add(e Entry) error {
	switch {
	case e.Series.GetEvent() == "":
		return errors.New("an entry needs a series that names its event")
	case e.Time.IsZero():
		return errors.New("an entry needs a time")
	case len(e.Stack) > MaxDepth:
		return fmt.Errorf("%w: a stack has %d frames, limit %d", ErrTooLarge, len(e.Stack), MaxDepth)
	case e.Count < 0:
		return fmt.Errorf("an entry has the negative count %d", e.Count)
	case slices.Contains(e.Stack, nil):
		return errors.New("a stack has a nil frame")
	}
	day := e.Time.Truncate(24 * time.Hour)
	cost, expanded := b.measure(&e)
	if n := b.batch.Len(); n > 0 && (n == MaxSamples || b.bytes+cost > builderBytes || b.expanded+expanded > builderExpandedBytes || !day.Equal(b.day)) {
		if err := b.Flush(); err != nil {
			return err
		}
		cost, _ = b.measure(&e)
	}
	b.day, b.bytes, b.expanded = day, b.bytes+cost, b.expanded+expanded

	s, micros, snapshots := b.batch.Samples, e.Time.UnixMicro(), uint32(0)
	if e.Snapshot {
		snapshots = 1
	}
	s.Series = append(s.Series, place(b.series, &b.batch.Series, e.Series, proto.CloneOf))
	s.TimeDeltas, b.micros = append(s.TimeDeltas, micros-b.micros), micros
	s.Values, s.Counts, s.Snapshots = append(s.Values, e.Value), append(s.Counts, e.Count), append(s.Snapshots, snapshots)
	s.LocationDepths = append(s.LocationDepths, uint32(len(e.Stack)))
	for i, frame := range e.Stack {
		b.frames.add(frame, i, b.binaryIndex)
	}
	return nil
}

// measure returns an upper bound on the bytes that an entry adds to the batch, and an estimate of the size of its row.
func (b *Builder) measure(e *Entry) (cost int, expanded int64) {
	if b.frames == nil {
		b.frames = idleFrameTables.Get().(*frameTable)
	}
	cost = rowBytes + indexBytes*len(e.Stack)
	if _, ok := b.series[e.Series]; !ok {
		cost += entryOverhead + proto.Size(e.Series) + 2*(len(e.Series.Comments)+len(e.Series.NumericLabels))
	}
	var stack expansion.Stack
	b.frames.inHand = b.frames.inHand[:0]
	for _, frame := range e.Stack {
		known := b.frames.meet(frame)
		if stack.Add(known.size); known.index >= 0 {
			continue
		}
		cost += entryOverhead
		for _, line := range frame.Lines {
			cost += entryOverhead + len(line.GetFunction()) + len(line.GetSystemName()) + len(line.GetFile())
		}
		if _, ok := b.binaries[frame.Binary]; !ok && frame.Binary != nil {
			cost += entryOverhead + proto.Size(frame.Binary)
		}
	}
	return cost, stack.RowBytes(expansion.Entries(e.Series))
}

// place returns the index of key in a table, to which it adds a copy the first time.
func place[K comparable, V any](indexes map[K]uint32, table *[]V, key K, copyOf func(K) V) uint32 {
	index, ok := indexes[key]
	if !ok {
		index = uint32(len(*table))
		indexes[key], *table = index, append(*table, copyOf(key))
	}
	return index
}

func (b *Builder) binaryIndex(binary *Binary) uint32 {
	return place(b.binaries, &b.batch.Binaries, binary, proto.CloneOf)
}

// Flush emits the entries so far, if there are any. It fails if they make no valid batch.
func (b *Builder) Flush() error {
	full, oversize := b.batch, b.bytes > builderBytes
	if full.Len() == 0 {
		return nil
	}
	b.ordinal += uint64(full.Len())
	full.Locations, full.Samples.Locations = b.frames.finish()
	b.reset()
	if !slices.Contains(full.Samples.Snapshots, 1) {
		full.Samples.Snapshots = nil
	}
	err := full.Validate()
	if err == nil && oversize { // One huge entry may still fit once it is compressed.
		_, err = Encode(full)
	}
	if err != nil {
		return err
	}
	return b.emit(full)
}

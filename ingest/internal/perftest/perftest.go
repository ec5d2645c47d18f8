// Package perftest owns the writing of small perf.data captures, for tests of what no recorder at hand makes.
package perftest

import (
	"bytes"
	"encoding/binary"
	"maps"
	"slices"

	"github.com/fleetprof/fleetprof/ingest/internal/perfevent"
)

// Fields are what every sample of a Capture has, before its optional parts.
const Fields = perfevent.SampleIdentifier | perfevent.SampleIP | perfevent.SampleTID | perfevent.SampleTime | perfevent.SamplePeriod

// Event is one event of a Capture. Its id is 1 more than its index.
type Event struct {
	perfevent.Attr
	Name string
}

// Capture is a capture that is being written.
type Capture struct {
	Events []Event
	// AttrBytes is the size of perf_event_attr.
	AttrBytes int
	Features  map[int][]byte
	Data      []byte
	// Now is the time of the next record, in nanoseconds. Each record adds a microsecond.
	Now uint64
}

// New returns a capture of one cpu-clock event with the given parts. machine is as uname -m gives it, or "".
func New(machine string, parts, registers uint64) *Capture {
	attr := perfevent.Attr{Type: perfevent.TypeSoftware, Period: 1000, SampleType: Fields | parts, Flags: perfevent.FlagSampleIDAll, RegsUser: registers}
	c := &Capture{Events: []Event{{attr, "cpu-clock"}}, AttrBytes: 128, Features: map[int][]byte{}, Now: 1e9}
	if machine != "" {
		c.Features[6] = sized(machine)
	}
	return c
}

// Pack lays values end to end. An int takes 64 bits, and a string is padded with zeros to a multiple of 8 bytes.
func Pack(values ...any) (data []byte) {
	for _, value := range values {
		switch v := value.(type) {
		case int:
			value = int64(v)
		case string:
			value = append([]byte(v), make([]byte, 8-len(v)%8)...)
		}
		var err error
		if data, err = binary.Append(data, binary.LittleEndian, value); err != nil {
			panic(err)
		}
	}
	return data
}

func sized(text string) []byte { return Pack(uint32(len(Pack(text))), text) }

// Record returns a record with its header.
func Record(kind uint32, misc uint16, values ...any) []byte {
	body := Pack(values...)
	return Pack(kind, misc, uint16(perfevent.HeaderBytes+len(body)), body)
}

// Add adds a record as it is.
func (c *Capture) Add(kind uint32, misc uint16, values ...any) {
	c.Data = append(c.Data, Record(kind, misc, values...)...)
}

// Side adds a record of the kernel that is no sample, and so ends with its process and time.
func (c *Capture) Side(kind uint32, misc uint16, pid uint32, values ...any) {
	c.Now += 1000
	c.Add(kind, misc, Pack(values...), pid, pid, c.Now, 1)
}

// Exec adds the start of a program.
func (c *Capture) Exec(pid uint32, name string) {
	c.Side(perfevent.RecordComm, 1<<13, pid, pid, pid, name)
}

// Task adds a RecordFork or a RecordExit.
func (c *Capture) Task(kind, pid, tid, parent uint32) {
	c.Side(kind, 0, pid, pid, parent, tid, parent, c.Now)
}

// Map adds a mapping of code.
func (c *Capture) Map(pid uint32, start, length, offset uint64, path string) {
	c.Side(perfevent.RecordMmap2, uint16(perfevent.ModeUser), pid, pid, pid, start, length, offset, [24]byte{}, uint32(5), uint32(2), path)
}

// MapData adds a mapping that is not executable.
func (c *Capture) MapData(pid uint32, start, length uint64, path string) {
	c.Side(perfevent.RecordMmap2, uint16(perfevent.ModeUser)|1<<13, pid, pid, pid, start, length, 0, [24]byte{}, uint32(3), uint32(2), path)
}

// MapKernel adds the kernel or a module.
func (c *Capture) MapKernel(start, length, offset uint64, path string) {
	c.Side(perfevent.RecordMmap, uint16(perfevent.ModeKernel), 0, ^uint32(0), uint32(0), start, length, offset, path)
}

// Sample adds a sample of the first event. parts are its fields after the period.
func (c *Capture) Sample(pid uint32, ip uint64, parts ...any) { c.SampleOf(0, pid, ip, parts...) }

// SampleOf adds a sample of any event. It is in the kernel if the address has its top bit set.
func (c *Capture) SampleOf(event int, pid uint32, ip uint64, parts ...any) {
	c.Now += 1000
	c.Add(perfevent.RecordSample, uint16(perfevent.ModeUser)-uint16(ip>>63), event+1, ip, pid, pid, c.Now, 1000, Pack(parts...))
}

// Chain returns a call chain as a sample holds it.
func Chain(addresses ...uint64) []byte { return Pack(len(addresses), addresses) }

// Stack returns a stack copy as a sample holds it, with unfilled room after it.
func Stack(filled []byte) []byte {
	size := len(filled)&^7 + 64
	return Pack(size, filled, bytes.Repeat([]byte{0xee}, size-len(filled)), len(filled))
}

// BuildID lists a file's build ID. Without sized it is padded, as old recorders do.
func (c *Capture) BuildID(path string, id []byte, sized bool) {
	var field [24]byte
	copy(field[:], id)
	misc := uint16(perfevent.ModeUser)
	if sized {
		field[20], misc = byte(len(id)), misc|1<<15
	}
	c.Features[2] = append(c.Features[2], Record(0, misc, ^uint32(0), field, path)...)
}

func (c *Capture) attr(e Event) []byte {
	attr := Pack(e.Type, uint32(c.AttrBytes), e.Config, e.Period, e.SampleType, e.ReadFormat, e.Flags, 0, 0, 0, e.BranchType, e.RegsUser)
	return append(attr, make([]byte, c.AttrBytes)...)[:c.AttrBytes]
}

func (c *Capture) features() map[int][]byte {
	features := maps.Clone(c.Features)
	features[12] = Pack(uint32(len(c.Events)), uint32(c.AttrBytes))
	for i, e := range c.Events {
		features[12] = Pack(features[12], c.attr(e), uint32(1), sized(e.Name), i+1)
	}
	return features
}

// File returns the capture in file mode.
func (c *Capture) File() []byte {
	const headerBytes = 104
	var ids, attrs, table, sections []byte
	for i, e := range c.Events {
		ids, attrs = Pack(ids, i+1), Pack(attrs, c.attr(e), headerBytes+8*i, 8)
	}
	var present [4]uint64
	features, dataAt := c.features(), headerBytes+len(ids)+len(attrs)
	for _, feature := range slices.Sorted(maps.Keys(features)) {
		present[feature/64] |= 1 << (feature % 64)
		table = Pack(table, dataAt+len(c.Data)+16*len(features)+len(sections), len(features[feature]))
		sections = append(sections, features[feature]...)
	}
	header := Pack([]byte("PERFILE2"), headerBytes, c.AttrBytes+16, headerBytes+len(ids), len(attrs), dataAt, len(c.Data), 0, 0, present)
	return slices.Concat(header, ids, attrs, c.Data, table, sections)
}

// Pipe returns the capture in pipe mode.
func (c *Capture) Pipe() []byte {
	data := Pack([]byte("PERFILE2"), 16)
	for i, e := range c.Events {
		data = append(data, Record(64, 0, c.attr(e), i+1)...)
	}
	features := c.features()
	for _, feature := range slices.Sorted(maps.Keys(features)) {
		data = append(data, Record(80, 0, feature, features[feature])...)
	}
	return append(data, c.Data...)
}

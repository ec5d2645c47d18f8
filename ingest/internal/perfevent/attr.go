// Package perfevent owns the records of perf_event_open(2), as a ring buffer
// or a perf.data file holds them: their decoding, and putting them in time order.
//
// It reads little-endian records only, and touches no file.
package perfevent

import (
	"encoding/binary"
	"math/bits"
)

// Bits of Attr.SampleType, PERF_SAMPLE_* in the kernel.
const (
	SampleIP         = 1 << 0
	SampleTID        = 1 << 1
	SampleTime       = 1 << 2
	SampleAddr       = 1 << 3
	SampleRead       = 1 << 4
	SampleCallchain  = 1 << 5
	SampleID         = 1 << 6
	SampleCPU        = 1 << 7
	SamplePeriod     = 1 << 8
	SampleStreamID   = 1 << 9
	SampleRaw        = 1 << 10
	SampleBranches   = 1 << 11
	SampleRegsUser   = 1 << 12
	SampleStackUser  = 1 << 13
	SampleIdentifier = 1 << 16
)

// Bits of Attr.Flags.
const (
	FlagInherit     = 1 << 1
	FlagFrequency   = 1 << 10
	FlagSampleIDAll = 1 << 18
)

// Bits of Attr.BranchType, PERF_SAMPLE_BRANCH_* in the kernel.
const (
	branchAny       = 1 << 3
	branchCallStack = 1 << 11
	branchHWIndex   = 1 << 17
	branchCounters  = 1 << 19
	// branchFilters select only calls, returns, indirect or conditional branches.
	branchFilters = 1<<4 | 1<<5 | 1<<6 | 1<<10 | 1<<12 | 1<<13
)

// Bits of Attr.ReadFormat, PERF_FORMAT_* in the kernel.
const (
	readTimes = 1<<0 | 1<<1
	readID    = 1 << 2
	readGroup = 1 << 3
	readLost  = 1 << 4
)

// Values of Attr.Type.
const (
	TypeHardware   = 0
	TypeSoftware   = 1
	TypeTracepoint = 2
	TypeCache      = 3
	TypeRaw        = 4
)

var le = binary.LittleEndian

// Attr is the part of perf_event_attr that says how to read an event's records.
type Attr struct {
	Type   uint32
	Config uint64
	// Period is a frequency if FlagFrequency is set.
	Period     uint64
	SampleType uint64
	ReadFormat uint64
	Flags      uint64
	BranchType uint64
	RegsUser   uint64
}

// ParseAttr reads a perf_event_attr of any age. Fields that it lacks are zero.
func ParseAttr(data []byte) Attr {
	var b [88]byte
	copy(b[:], data)
	return Attr{
		Type: le.Uint32(b[0:]), Config: le.Uint64(b[8:]), Period: le.Uint64(b[16:]),
		SampleType: le.Uint64(b[24:]), ReadFormat: le.Uint64(b[32:]), Flags: le.Uint64(b[40:]),
		BranchType: le.Uint64(b[72:]), RegsUser: le.Uint64(b[80:]),
	}
}

// IsClock reports whether the event is cpu-clock or task-clock.
func (a *Attr) IsClock() bool { return a.Type == TypeSoftware && a.Config <= 1 }

// BranchesAreCalls reports whether the branch stack is a call stack, as with --call-graph lbr.
func (a *Attr) BranchesAreCalls() bool { return a.BranchType&branchCallStack != 0 }

// BranchesAreComplete reports whether no kind of taken branch is filtered out,
// so that the code between two entries ran straight through.
func (a *Attr) BranchesAreComplete() bool {
	return !a.BranchesAreCalls() && (a.BranchType&branchAny != 0 || a.BranchType&branchFilters == 0)
}

// FixedPeriod returns the weight of a sample that carries none.
func (a *Attr) FixedPeriod() uint64 {
	if a.IsClock() && a.Flags&FlagFrequency != 0 && a.Period != 0 {
		return 1e9 / a.Period
	}
	return a.Period
}

// Event is one event of a capture.
type Event struct {
	Attr
	// Name is as perf spells it, such as "cycles:u". It may be empty.
	Name string
}

// Events finds the event that a record belongs to. The zero value is empty.
type Events struct {
	List []*Event
	byID map[uint64]*Event
}

// Add adds an event whose records carry any of the ids.
func (e *Events) Add(event *Event, ids ...uint64) {
	if e.byID == nil {
		e.byID = make(map[uint64]*Event)
	}
	e.List = append(e.List, event)
	for _, id := range ids {
		e.byID[id] = event
	}
}

// ByID returns the event with that id, or nil.
func (e *Events) ByID(id uint64) *Event { return e.byID[id] }

// Of returns the event of a kernel record, or nil for a sample of no known event.
func (e *Events) Of(r Record) *Event {
	if len(e.List) == 0 {
		return nil
	}
	first := e.List[0]
	if len(e.List) == 1 {
		return first
	}
	// All events of a capture keep their id in the same place.
	id, ok := first.id(r)
	if event := e.byID[id]; event != nil {
		return event
	}
	if ok && id != 0 && r.Type() == RecordSample {
		return nil
	}
	return first
}

// span returns the bytes that those of the one-word fields take which the event has.
func (a *Attr) span(fields uint64) int { return 8 * bits.OnesCount64(a.SampleType&fields) }

func (a *Attr) id(r Record) (uint64, bool) {
	sample, identifier := r.Type() == RecordSample, a.SampleType&SampleIdentifier != 0
	switch {
	case a.SampleType&(SampleIdentifier|SampleID) == 0, !sample && a.Flags&FlagSampleIDAll == 0:
		return 0, false
	case sample && identifier:
		return r.word(HeaderBytes)
	case sample:
		return r.word(HeaderBytes + a.span(SampleIP|SampleTID|SampleTime|SampleAddr))
	case identifier:
		return r.word(len(r) - 8)
	default:
		return r.word(len(r) - a.span(SampleID|SampleStreamID|SampleCPU))
	}
}

// Time returns a kernel record's time in nanoseconds, if it has one.
func (a *Attr) Time(r Record) (uint64, bool) {
	switch {
	case a.SampleType&SampleTime == 0:
		return 0, false
	case r.Type() == RecordSample:
		time, ok := r.word(HeaderBytes + a.span(SampleIdentifier|SampleIP|SampleTID))
		return time, ok && (time < summaryTime || !a.isBPFOutput())
	case a.Flags&FlagSampleIDAll == 0:
		return 0, false
	default:
		return r.word(len(r) - a.span(SampleTime|SampleID|SampleStreamID|SampleCPU|SampleIdentifier))
	}
}

// CPU returns the processor of a kernel record that is no sample, if it has one.
func (a *Attr) CPU(r Record) (uint32, bool) {
	word, ok := r.word(len(r) - a.span(SampleCPU|SampleIdentifier))
	return uint32(word), ok && a.SampleType&SampleCPU != 0 && a.Flags&FlagSampleIDAll != 0
}

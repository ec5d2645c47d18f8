package perfevent

import "math/bits"

// Markers in a call chain, PERF_CONTEXT_* in the kernel. Each says whose frames follow.
const (
	ContextKernel = 1<<64 - 128
	ContextUser   = 1<<64 - 512
	// ContextDeferred is followed by a cookie. The user frames come in a later record.
	ContextDeferred = 1<<64 - 640
	// ContextLeast is the lowest value that is a marker and no address.
	ContextLeast = 1<<64 - 4095
)

// The values of Sample.ABI.
const (
	ABINone = 0
	ABI32   = 1
	ABI64   = 2
)

// Sample is a decoded RecordSample. Its slices point into the record.
type Sample struct {
	Mode     Mode
	IP       uint64
	PID, TID uint32
	Period   uint64
	Chain    Words
	// Branches holds three words for each branch, newest first: from, to and flags.
	Branches Words
	ABI      uint64
	// Registers holds a word for each bit of Attr.RegsUser.
	Registers Words
	// Stack is the part of the stack copy that the kernel filled.
	Stack []byte

	raw          []byte
	counters     Words
	counterWords int
	// stackAt is the place in the record of the stack copy's size, or 0.
	stackAt int
}

// Decode fills s from a RecordSample of this event, and reports whether the record is sound.
func (a *Attr) Decode(r Record, s *Sample) bool {
	*s = Sample{Mode: r.Mode(), Period: a.FixedPeriod()}
	c, has := r.Body(), a.SampleType
	c.Bytes(uint64(a.span(SampleIdentifier)))
	if has&SampleIP != 0 {
		s.IP = c.U64()
	}
	if has&SampleTID != 0 {
		s.PID, s.TID = c.U32(), c.U32()
	}
	c.Bytes(uint64(a.span(SampleTime | SampleAddr | SampleID | SampleStreamID | SampleCPU)))
	if has&SamplePeriod != 0 {
		s.Period = c.U64()
	}
	if has&SampleRead != 0 {
		a.decodeCounters(&c, s)
	}
	if has&SampleCallchain != 0 {
		s.Chain = c.Words(c.U64(), 1)
	}
	if has&SampleRaw != 0 {
		s.raw = c.Bytes(uint64(c.U32()))
	}
	if has&SampleBranches != 0 {
		a.decodeBranches(&c, s)
	}
	if has&SampleRegsUser != 0 {
		if s.ABI = c.U64(); s.ABI != ABINone {
			s.Registers = c.Words(uint64(bits.OnesCount64(a.RegsUser)), 1)
		}
	}
	if has&SampleStackUser != 0 {
		at := len(r) - len(c.Rest)
		if size := c.U64(); size != 0 {
			padded := c.Bytes(size)
			s.Stack, s.stackAt = padded[:min(c.U64(), uint64(len(padded)))], at
		}
	}
	return !c.Short
}

func (a *Attr) decodeBranches(c *Cursor, s *Sample) {
	n := c.U64()
	if a.BranchType&branchHWIndex != 0 {
		c.U64()
	}
	s.Branches = c.Words(n, 3)
	if a.BranchType&branchCounters != 0 {
		c.Words(n, 1)
	}
}

func (a *Attr) decodeCounters(c *Cursor, s *Sample) {
	times := uint64(bits.OnesCount64(a.ReadFormat & readTimes))
	each := 1 + uint64(bits.OnesCount64(a.ReadFormat&(readID|readLost)))
	if a.ReadFormat&readGroup == 0 {
		c.Words(1, times+each)
		return
	}
	n := c.U64()
	c.Words(times, 1)
	if counters := c.Words(n, each); a.ReadFormat&readID != 0 {
		s.counters, s.counterWords = counters, int(each)
	}
}

// Counters returns how many events of its group the sample read.
func (s *Sample) Counters() int { return s.counters.Len() / max(s.counterWords, 1) }

// Counter returns the id and the running total of one event of the group.
func (s *Sample) Counter(i int) (id, total uint64) {
	return s.counters.At(i*s.counterWords + 1), s.counters.At(i * s.counterWords)
}

// AppendTrimmed appends a copy of r that decodes alike, without the unfilled part of a stack copy.
func (a *Attr) AppendTrimmed(dst []byte, r Record) []byte {
	var s Sample
	if r.Type() != RecordSample || a.SampleType&SampleStackUser == 0 || !a.Decode(r, &s) || s.stackAt == 0 {
		return append(dst, r...)
	}
	size := uint64(len(s.Stack))
	dst = le.AppendUint64(append(dst, r[:s.stackAt]...), size)
	return le.AppendUint64(append(dst, s.Stack...), size)
}

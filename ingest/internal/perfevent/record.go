package perfevent

import (
	"bytes"

	"github.com/fleetprof/fleetprof/internal/elfimage/buildid"
)

// HeaderBytes is the length of perf_event_header.
const HeaderBytes = 8

// The kernel's record types that matter here, PERF_RECORD_* in the kernel.
const (
	RecordMmap          = 1
	RecordLost          = 2
	RecordComm          = 3
	RecordExit          = 4
	RecordFork          = 7
	RecordSample        = 9
	RecordMmap2         = 10
	RecordLostSamples   = 13
	RecordKsymbol       = 17
	RecordDeferredChain = 22
)

// Mode is the processor's mode when a record was made.
type Mode uint8

// The modes, PERF_RECORD_MISC_* in the kernel. Higher ones are a hypervisor's and its guests'.
const (
	ModeUnknown Mode = iota
	ModeKernel
	ModeUser
)

const (
	// miscFlag marks a data mapping, a name given by exec, or a fork that perf made up.
	miscFlag    = 1 << 13
	miscBuildID = 1 << 14
	protExec    = 4
)

// Record is one whole record. It is at least HeaderBytes long.
type Record []byte

// Type returns the record's type.
func (r Record) Type() uint32 { return le.Uint32(r) }

// Misc returns the flags in the record's header.
func (r Record) Misc() uint16 { return le.Uint16(r[4:]) }

// Size returns the length that the header states.
func (r Record) Size() int { return int(le.Uint16(r[6:])) }

// Mode returns the processor's mode.
func (r Record) Mode() Mode { return Mode(r.Misc() & 7) }

// Body returns a cursor at the first field after the header.
func (r Record) Body() Cursor { return Cursor{Rest: r[HeaderBytes:]} }

func (r Record) word(at int) (uint64, bool) {
	if at < HeaderBytes || at+8 > len(r) {
		return 0, false
	}
	return le.Uint64(r[at:]), true
}

// Cursor reads little-endian fields. Past the end it gives zeros, and sets Short.
type Cursor struct {
	Rest  []byte
	Short bool
}

// Bytes returns the next n bytes, or nil.
func (c *Cursor) Bytes(n uint64) []byte {
	if n > uint64(len(c.Rest)) {
		c.Rest, c.Short = nil, true
		return nil
	}
	taken := c.Rest[:n]
	c.Rest = c.Rest[n:]
	return taken
}

// Words returns the next n entries of so many 64-bit words each.
func (c *Cursor) Words(n, each uint64) Words { return c.Bytes(min(n, 1<<40) * each * 8) }

// U64 returns the next 64 bits.
func (c *Cursor) U64() uint64 {
	if b := c.Bytes(8); b != nil {
		return le.Uint64(b)
	}
	return 0
}

// U32 returns the next 32 bits.
func (c *Cursor) U32() uint32 {
	if b := c.Bytes(4); b != nil {
		return le.Uint32(b)
	}
	return 0
}

// Text returns the bytes up to the next zero byte or the end, and moves past them.
func (c *Cursor) Text() string {
	text, rest, _ := bytes.Cut(c.Rest, []byte{0})
	c.Rest = rest
	return string(text)
}

// Words is a run of 64-bit words inside a record.
type Words []byte

// Len returns the number of words.
func (w Words) Len() int { return len(w) / 8 }

// At returns word i.
func (w Words) At(i int) uint64 { return le.Uint64(w[8*i:]) }

// Mmap says that a process, or the kernel, mapped something.
type Mmap struct {
	PID                   uint32
	Start, Length, Offset uint64
	Path                  string
	// BuildID is in hexadecimal, if the kernel gave one.
	BuildID string
	// Device and Inode tell files of one path apart. They are zero if not known.
	Device, Inode      uint64
	Executable, Kernel bool
	// Shared says that writes to the file show in the mapping, which no loader of ELF files asks for.
	Shared bool
}

// Mmap decodes a RecordMmap or a RecordMmap2.
func (r Record) Mmap() (m Mmap, ok bool) {
	c := r.Body()
	m.PID, _ = c.U32(), c.U32()
	m.Start, m.Length, m.Offset = c.U64(), c.U64(), c.U64()
	m.Executable, m.Kernel = r.Misc()&miscFlag == 0, r.Mode() == ModeKernel
	if r.Type() == RecordMmap2 {
		const mapShared = 1
		file, protection, flags := c.Bytes(24), c.U32(), c.U32()
		m.Shared = flags&mapShared != 0
		if c.Short {
			return m, false
		}
		if r.Misc()&miscBuildID != 0 {
			m.BuildID = buildid.FromRecorded(file[4 : 4+min(file[0], 20)])
		} else {
			m.Device, m.Inode = le.Uint64(file), le.Uint64(file[8:])
		}
		// Some tools that write mappings leave the protection out.
		m.Executable = m.Executable && (protection == 0 || protection&protExec != 0 || m.Kernel)
	}
	m.Path = c.Text()
	return m, !c.Short
}

// Comm says that a thread has a new name.
type Comm struct {
	PID, TID uint32
	Name     string
	Exec     bool
}

// Comm decodes a RecordComm.
func (r Record) Comm() (Comm, bool) {
	c := r.Body()
	comm := Comm{PID: c.U32(), TID: c.U32(), Name: c.Text(), Exec: r.Misc()&miscFlag != 0}
	return comm, !c.Short
}

// Task says that a thread began or ended.
type Task struct {
	PID, ParentPID, TID, ParentTID uint32
	// Existing marks a thread that was there before sampling began.
	Existing bool
}

// Task decodes a RecordFork or a RecordExit.
func (r Record) Task() (Task, bool) {
	c := r.Body()
	task := Task{PID: c.U32(), ParentPID: c.U32(), TID: c.U32(), ParentTID: c.U32(), Existing: r.Misc()&miscFlag != 0}
	return task, !c.Short
}

// Ksymbol says that the kernel made or removed a function, such as a BPF program.
type Ksymbol struct {
	Start, Length uint64
	Name          string
	Removed       bool
}

// Ksymbol decodes a RecordKsymbol.
func (r Record) Ksymbol() (Ksymbol, bool) {
	c := r.Body()
	symbol := Ksymbol{Start: c.U64(), Length: uint64(c.U32()), Removed: c.U32()>>16&1 != 0, Name: c.Text()}
	return symbol, !c.Short
}

// Lost returns the count of a RecordLost or a RecordLostSamples.
func (r Record) Lost() uint64 {
	c := r.Body()
	if r.Type() == RecordLost {
		c.U64()
	}
	return c.U64()
}

// LostRecord returns a RecordLost for losses that the kernel has not told of. It has no time, and so is delivered at once.
func LostRecord(count uint64) Record {
	r := make(Record, HeaderBytes+16)
	r[0], r[6] = RecordLost, byte(len(r))
	le.PutUint64(r[len(r)-8:], count)
	return r
}

// DeferredChain decodes a RecordDeferredChain: the user frames of the samples that hold its cookie.
func (r Record) DeferredChain() (cookie uint64, chain Words, ok bool) {
	c := r.Body()
	cookie = c.U64()
	chain = c.Words(c.U64(), 1)
	return cookie, chain, !c.Short
}

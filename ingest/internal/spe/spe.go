// Package spe owns the packets of Arm's Statistical Profiling Extension, as
// the Arm Architecture Reference Manual defines them under "Statistical Profiling Extension Sample Record Specification".
package spe

import "encoding/binary"

// Class is the kind of a sampled operation.
type Class uint8

// The classes.
const (
	Other Class = iota
	Load
	Store
	Branch
)

// Record is one sampled operation.
type Record struct {
	PC uint64
	// Target is where a branch went, or 0.
	Target uint64
	// Timestamp is in ticks of the system counter, or 0.
	Timestamp uint64
	// Thread is valid if HasThread is set.
	Thread    uint32
	HasThread bool
	Class     Class
	// Kernel says that it ran at exception level 1 or above, and Crosses that its target lies on the other side.
	Kernel, Crosses bool
	// Retired is false for an operation that ran only speculatively.
	Retired bool
	// NotTaken is set only for a conditional branch.
	NotTaken bool
}

// Packet headers. A range of them is given by its first.
const (
	headerPadding   = 0x00
	headerEnd       = 0x01
	headerExtended  = 0x20
	headerEvents    = 0x42
	headerOperation = 0x48
	headerContext   = 0x64
	headerTimestamp = 0x71
	headerAddress   = 0xb0
	// Headers from here on have a payload, whose size is in sizeBits.
	firstWithPayload = 0x40
	sizeBits         = 0x30
)

// Indexes of an address packet.
const (
	addressPC = iota
	addressTarget
)

const (
	eventRetired  = 1 << 1
	eventNotTaken = 1 << 6
)

// Decoder reads the records of one stretch of a trace buffer.
type Decoder struct {
	Rest []byte
	// Damaged counts the records that were cut short, had no address or held a byte that is no packet.
	Damaged int64
}

// packets is what the packets of one record have said so far.
type packets struct {
	Record
	events                    uint64
	begun, hasPC, damaged     bool
	conditional, kernelTarget bool
}

// Next returns the next sound record, or false at the end.
func (d *Decoder) Next() (Record, bool) {
	var p packets
	for len(d.Rest) > 0 {
		header, index := d.header()
		if header == headerPadding {
			continue
		}
		if header != headerEnd {
			p.begun = true
			payload, ok := d.payload(header)
			p.damaged = p.damaged || !ok
			if ok {
				p.add(header, index, payload)
			}
		}
		if header != headerEnd && header != headerTimestamp {
			continue
		}
		if p.hasPC && !p.damaged {
			return p.finish(), true
		}
		d.discard(&p)
	}
	d.discard(&p)
	return Record{}, false
}

func (d *Decoder) discard(p *packets) {
	if p.begun {
		d.Damaged++
	}
	*p = packets{}
}

// header takes a header of one or two bytes. index is that of an address or a counter.
func (d *Decoder) header() (header, index byte) {
	header, d.Rest = d.Rest[0], d.Rest[1:]
	if header&^3 == headerExtended && len(d.Rest) > 0 { // Before padding, it only asks for alignment.
		index = header & 3 << 3
		header, d.Rest = d.Rest[0], d.Rest[1:]
	}
	return header, index | header&7
}

func (d *Decoder) payload(header byte) (value uint64, ok bool) {
	size := 1 << (header & sizeBits >> 4)
	if header < firstWithPayload {
		return 0, false
	}
	if size > len(d.Rest) {
		d.Rest = nil
		return 0, false
	}
	var word [8]byte
	copy(word[:], d.Rest[:size])
	d.Rest = d.Rest[size:]
	return binary.LittleEndian.Uint64(word[:]), true
}

// add passes over latencies, data addresses and the packets of later cores.
func (p *packets) add(header, index byte, payload uint64) {
	switch {
	case header == headerTimestamp:
		p.Timestamp = payload
	case header&^sizeBits == headerEvents:
		p.events = payload
	case header&^3 == headerContext:
		p.Thread, p.HasThread = uint32(payload), true
	case header == headerOperation+1:
		p.Class = Load + Class(payload&1)
	case header == headerOperation+2:
		p.Class, p.conditional = Branch, payload&1 != 0
	case header&^7 == headerAddress && index == addressPC:
		p.damaged = p.damaged || p.hasPC // The end of the record before was lost.
		p.PC, p.Kernel = codeAddress(payload)
		p.hasPC = true
	case header&^7 == headerAddress && index == addressTarget:
		p.Target, p.kernelTarget = codeAddress(payload)
	}
}

// codeAddress restores the top byte, in whose place a packet has the exception level.
func codeAddress(payload uint64) (address uint64, kernel bool) {
	const topByte = 0xff << 56
	if level := payload >> 61 & 3; level == 0 {
		return payload &^ topByte, false
	}
	return payload | topByte, true
}

func (p *packets) finish() Record {
	p.Retired = p.events&eventRetired != 0
	// Hardware sets the event on other operations too.
	p.NotTaken = p.conditional && p.events&eventNotTaken != 0
	p.Crosses = p.Target != 0 && p.kernelTarget != p.Kernel
	return p.Record
}

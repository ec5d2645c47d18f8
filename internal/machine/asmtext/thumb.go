package asmtext

import (
	"cmp"
	"encoding/binary"
	"fmt"
	"regexp"
	"strconv"

	"github.com/fleetprof/fleetprof/internal/machine/branch"
)

func (l *lister) thumb(address uint64, code []byte) (size int, text string) {
	first := uint32(binary.LittleEndian.Uint16(code))
	e := encoded{lister: l, word: first, pc: address + 4, inBlock: l.itState&15 != 0}
	if e.inBlock = e.inBlock && !l.targets[address]; !e.inBlock { // No branch leads into a block, so this one was data.
		l.itState = 0
	} else {
		e.condition, l.itState = conditions[l.itState>>4], l.itState&0xe0|l.itState<<1&0x1f
	}
	if first&0xf800 == 0xa000 { // ADR
		l.markAddressed(e.pc&^3+uint64(first&0xff*4), address, code)
	}
	if first < 0xe800 || len(code) < 4 || l.data[address+2] || l.targets[address+2] {
		return 2, cmp.Or(e.narrowThumb(address), fmt.Sprintf(".inst.n 0x%04x", first))
	}
	e.word = first<<16 | uint32(binary.LittleEndian.Uint16(code[2:]))
	if e.word&0xffffffe0 == 0xe8dff000 { // TBB or TBH, with its table behind it
		l.markTable(e.pc, code[4:], 1+int(e.word>>4&1))
	}
	return 4, cmp.Or(e.wideThumb(address), fmt.Sprintf(".inst.w 0x%08x", e.word))
}

func (e encoded) narrowThumb(address uint64) string {
	switch {
	case e.word&0xff00 == 0xbf00 && e.word&15 != 0:
		e.itState = e.word & 0xff
	case e.word&0xf800 == 0x4800:
		e.markData(e.pc&^3+uint64(e.word&0xff*4), 4)
	}
	e.destination = branch.Thumb16(e.word).ThumbTarget(address) &^ 1
	return narrowForms.text(e)
}

func (e encoded) wideThumb(address uint64) string {
	switch word := e.word; {
	case word&0xef000000 == 0xef000000: // Neon's data processing, which differs from ARM's only in the first byte.
		e.word = 0xf2000000 | word>>4&0x01000000 | word&0xffffff
		return e.vector()
	case word&0xff100000 == 0xf9000000: // Neon's loads and stores.
		e.word = 0xf4000000 | word&0xffffff
		return e.vector()
	case word&0xec000000 == 0xec000000:
		return e.vector()
	case word&0xff7f0000 == 0xf85f0000:
		e.markLiteral(word&0xfff, 4)
	case word&0xff7f0000 == 0xe95f0000:
		e.markLiteral(word&0xff*4, 8)
	}
	e.destination = branch.Thumb32(e.word>>16, e.word&0xffff).ThumbTarget(address) &^ 1
	return wideForms.text(e)
}

var indexCheck = regexp.MustCompile(`^cmp(?:\.w)? \w+, #(\d{1,5})$`)

// markTable notes the entries of a table of branches. It ends where the check before it says, or where a branch leads.
func (l *lister) markTable(start uint64, table []byte, entryBytes int) {
	end, at := len(table), 0
	for _, in := range l.instructions[max(len(l.instructions)-3, 0):] {
		if bound := indexCheck.FindStringSubmatch(in.Text); bound != nil {
			last, _ := strconv.Atoi(bound[1])
			end = min(len(table), ((last+1)*entryBytes+1)&^1)
		}
	}
	for ; at+entryBytes <= end && !l.targets[start+uint64(at)]; at += entryBytes {
		target := 2 * int(table[at])
		if entryBytes == 2 {
			target = 2 * int(binary.LittleEndian.Uint16(table[at:]))
		}
		if target <= at { // Padding.
			break
		}
		end, l.targets[start+uint64(target)] = min(end, target), true
	}
	l.markData(start, at)
}

// markAddressed notes the data at start, whose address the first instruction of code takes: a constant for LDRD, or a table of branches.
func (l *lister) markAddressed(start, address uint64, code []byte) {
	const reach = 1 << 18
	if len(code) >= 4 && binary.LittleEndian.Uint16(code[2:])&0xfff0 == 0xe9d0 {
		l.markData(start, 8)
		return
	}
	for at, end := start, address+uint64(len(code)); at+4 <= end; at += 4 {
		// An entry has the Thumb bit, and is the target's address or its distance from the table.
		target := binary.LittleEndian.Uint32(code[at-address:]) - 1
		if absolute := uint64(target)-address < uint64(len(code)); !absolute && target+reach < 2*reach {
			target += uint32(start)
		}
		if target&1 != 0 || target-uint32(start)+reach >= 2*reach {
			return
		}
		if l.markData(at, 4); uint64(target) > at {
			end = min(end, uint64(target))
		}
	}
}

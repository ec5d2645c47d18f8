package disasm

import (
	"encoding/binary"
	"slices"
)

// tableKind says how the entries of a jump table give addresses.
type tableKind uint8

const (
	noTable        tableKind = iota
	x86Table                 // whole addresses, or 32-bit distances from the table
	thumbByteTable           // halfwords from the table, in one byte each
	thumbHalfTable           // the same, in two
	armWordTable             // whole addresses, or distances from the table; the lowest bit is set for Thumb
	arm64Table               // the instructions before the jump say where it is, and how to read it
)

// tableTargets returns the instructions that the function's jump tables lead to.
// No table states its length: one ends at the next table, or at the first entry that is no instruction of the function.
func (f *Function) tableTargets(memory Memory) (targets []int) {
	if !slices.ContainsFunc(f.Instructions, func(in Instruction) bool { return in.Kind == IndirectJump }) {
		return nil
	}
	tables := map[uint64]tableKind{}
	for i, in := range f.Instructions {
		if in.table == arm64Table {
			targets = append(targets, f.arm64Cases(i, memory)...)
		} else if in.table != noTable {
			tables[in.Target] = in.table
		}
	}
	read := func(table uint64, width int, target func(entry []byte) uint64) {
		data := memory(table)
		for at := 0; at+width <= len(data); at += width {
			i, valid := f.startingAt(target(data[at:]))
			_, inCode := f.Find(table + uint64(at))
			if !valid || inCode || at > 0 && tables[table+uint64(at)] != noTable {
				return
			}
			targets = append(targets, i)
		}
	}
	for table, kind := range tables {
		switch kind {
		case x86Table:
			read(table, 8, binary.LittleEndian.Uint64)
			read(table, 4, func(entry []byte) uint64 { return table + signed(binary.LittleEndian.Uint32(entry), 32) })
		case thumbByteTable:
			read(table, 1, func(entry []byte) uint64 { return table + 2*uint64(entry[0]) })
		case thumbHalfTable:
			read(table, 2, func(entry []byte) uint64 { return table + 2*uint64(binary.LittleEndian.Uint16(entry)) })
		case armWordTable:
			read(table, 4, func(entry []byte) uint64 { return uint64(binary.LittleEndian.Uint32(entry) &^ 1) })
			read(table, 4, func(entry []byte) uint64 { return table + signed(binary.LittleEndian.Uint32(entry)&^1, 32) })
		}
	}
	return targets
}

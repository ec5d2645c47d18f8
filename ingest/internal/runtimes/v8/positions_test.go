package v8

import (
	"encoding/binary"
	"math"
	"slices"
	"testing"
)

func at(offset uint32, inlining int) position {
	return position(offset+1)<<1 | position(inlining+1)<<31
}

// encodePositions marks every other entry as a statement's.
func encodePositions(table positionTable) (data []byte) {
	last := positionEntry{offset: -1}
	for i, entry := range table {
		step := int64(entry.offset - last.offset)
		if i%2 == 1 {
			step = ^step
		}
		data = binary.AppendVarint(binary.AppendVarint(data, step), int64(entry.position-last.position))
		last = entry
	}
	return data
}

var someTable = positionTable{{-1, at(10, -1)}, {4, at(900, 2)}, {300, at(12, -1)}}

func TestAPositionHoldsUpToTheNextEntry(t *testing.T) {
	table := decodePositions(encodePositions(someTable))
	for offset, want := range map[int32]struct {
		source       uint32
		inlining     int
		start, limit int32
	}{3: {10, -1, 0, 4}, 4: {900, 2, 4, 300}, 299: {900, 2, 4, 300}, 5000: {12, -1, 300, math.MaxInt32}} {
		p, start, limit := table.find(offset)
		if source, _ := p.offset(); source != want.source || p.inlining() != want.inlining || start != want.start || limit != want.limit {
			t.Errorf("at %d: source %d, inlining %d, from %d to %d; want %v", offset, source, p.inlining(), start, limit, want)
		}
	}
}

func TestBaselineCodeTakesThePositionsOfItsBytecode(t *testing.T) {
	sizes := []byte{1, 1, 2, 1, 1, 3, 1, 1, 5} // Two prefixes, and an opcode with one operand.
	bytecode := []byte{2, 0, 0, 2, 0, 0, 2, 0}
	source := positionTable{{0, at(1, -1)}, {2, at(2, -1)}, {6, at(3, -1)}}
	got := baselinePositions(source, bytecode, sizes, []byte{20, 0x80, 1, 7, 9})
	if want := (positionTable{{20, at(1, -1)}, {148, at(2, -1)}, {155, at(3, -1)}}); !slices.Equal(got, want) {
		t.Errorf("got %v, want %v", got, want)
	}
}

func FuzzPositions(f *testing.F) {
	f.Add(encodePositions(someTable), []byte{2, 0, 0, 2, 0, 0}, []byte{1, 1, 2, 1, 1, 3, 1, 1, 5}, []byte{20, 3, 7})
	f.Fuzz(func(t *testing.T, data, bytecode, sizes, lengths []byte) {
		source := decodePositions(data)
		for _, table := range []positionTable{source, baselinePositions(source, bytecode, sizes, lengths)} {
			for i := 1; i < len(table); i++ {
				if p, _, _ := table.find(table[i].offset); table[i].offset <= table[i-1].offset || p != table[i].position {
					t.Fatalf("entry %d of %v is out of order", i, table)
				}
			}
		}
	})
}

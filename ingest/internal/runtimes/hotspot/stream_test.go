package hotspot

import (
	"math"
	"testing"
)

// appendNumber is the writer's side of UNSIGNED5.
func appendNumber(data []byte, value uint32, zeroFree bool) []byte {
	var excluded uint32
	if zeroFree {
		excluded = 1
	}
	for low, i := 192-excluded, 0; i < maxNumberBytes-1 && value >= low; i++ {
		value -= low
		data, value = append(data, byte(192+value%64)), value/64
	}
	return append(data, byte(value+excluded))
}

func TestNumbersOfBothCodings(t *testing.T) {
	for _, zeroFree := range []bool{false, true} {
		for _, want := range []uint32{0, 1, 190, 191, 192, 12479, 12480, 1 << 20, math.MaxUint32} {
			data := appendNumber(nil, want, zeroFree)
			s := stream{data: data, zeroFree: zeroFree}
			if got := s.unsigned(); got != want || s.broken || len(s.data) != 0 {
				t.Errorf("% x reads as %d, leaving %+v; want %d", data, got, s, want)
			}
			cut := stream{data: data[:len(data)-1], zeroFree: zeroFree}
			if cut.unsigned(); !cut.broken {
				t.Errorf("% x is not broken without its last byte", data)
			}
		}
	}
}

func TestALineTableMayGoBack(t *testing.T) {
	// Bytecode 0 is on line 40, 4 on 41, and 9 on 39. What follows the zero is another table.
	table := stream{data: []byte{0xff, 0, 80, 4<<3 | 1, 0xff, 10, 3, 0, 1<<3 | 1}}
	for bci, want := range map[int32]uint32{0: 40, 3: 40, 4: 41, 8: 41, 9: 39, 500: 39} {
		if got := lineOf(table, bci); got != want {
			t.Errorf("bytecode %d is on line %d, want %d", bci, got, want)
		}
	}
	if got := lineTableBytes(table); got != 8 {
		t.Errorf("the table has %d bytes, want 8", got)
	}
}

func FuzzLineTable(f *testing.F) {
	f.Add([]byte{0xff, 0, 80, 4<<3 | 1, 0xff, 10, 3, 0}, false, int32(5))
	f.Add([]byte{0xff, 1, 0xc1, 0xc1, 0xc1, 0xc1, 0xc1}, true, int32(0))
	f.Fuzz(func(t *testing.T, data []byte, zeroFree bool, bci int32) {
		whole := stream{data: data, zeroFree: zeroFree}
		trimmed := stream{data: data[:lineTableBytes(whole)], zeroFree: zeroFree}
		if got, want := lineOf(trimmed, bci), lineOf(whole, bci); got != want {
			t.Errorf("line %d from the trimmed table, and %d from the whole", got, want)
		}
	})
}

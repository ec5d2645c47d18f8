package disasm

import (
	"slices"
	"testing"
)

func TestCommonInstructionsDecodeAsInX86asm(t *testing.T) {
	taken := 0
	for _, prefix := range [][]byte{nil, {0x41}, {0x46}, {0x48}, {0x4f}} {
		for _, escape := range [][]byte{nil, {0x0f}} {
			for both := range 1 << 16 {
				for _, sib := range []byte{0x24, 0x25, 0xc5, 0xe5} {
					code := slices.Concat(prefix, escape, []byte{byte(both >> 8), byte(both), sib}, []byte("\x01\x82\x83\x04\x85\x06\x87\x08\x89\x0a\x8b\x0c"))
					got := Instruction{Address: 0x1000, Size: 1}
					if want := got; decodeCommon(&got, code) {
						if decodeAny(&want, code, 64); got != want {
							t.Fatalf("% x gives %+v, want %+v", code, got, want)
						}
						taken++
					}
				}
			}
		}
	}
	if taken < 500_000 {
		t.Errorf("only %d instructions were compared", taken)
	}
}

package ehabi

import (
	"encoding/binary"
	"encoding/hex"
	"testing"

	"github.com/fleetprof/fleetprof/schemas/batch"
	"github.com/fleetprof/fleetprof/unwind/internal/rule"
)

func text(r *rule.Rule, err error) string {
	switch {
	case err != nil:
		return "error"
	case r == nil:
		return "none"
	default:
		return r.Text(batch.Arch_ARCH_ARM)
	}
}

func TestOpcodes(t *testing.T) {
	for opcodes, want := range map[string]string{
		"":           "cfa=sp pc=lr",
		"b001":       "cfa=sp pc=lr",
		"3f00":       "cfa=sp+260 pc=lr",
		"0340":       "cfa=sp+12 pc=lr",
		"8000":       "none",
		"8408":       "cfa=sp+8 pc=[cfa-4] r7=[cfa-8]",
		"8801":       "cfa=sp+8 pc=[cfa-4] r4=[cfa-8]",
		"9742a9":     "cfa=r7 pc=[cfa-4] r4=[cfa-12] r5=[cfa-8]",
		"a1":         "cfa=sp+8 pc=lr r4=[cfa-8] r5=[cfa-4]",
		"b108a8":     "cfa=sp+12 pc=[cfa-4] r3=[cfa-12] r4=[cfa-8]",
		"b28101":     "cfa=sp+1032 pc=lr",
		"b312":       "cfa=sp+28 pc=lr",
		"b4b5":       "cfa=sp+4 pc=lr",
		"b9":         "cfa=sp+20 pc=lr",
		"c1":         "cfa=sp+16 pc=lr",
		"c622":       "cfa=sp+24 pc=lr",
		"c705":       "cfa=sp+8 pc=lr",
		"c803c981d2": "cfa=sp+72 pc=lr",
		"8600":       "cfa=[sp] pc=[sp+4]",
		"820001a8":   "cfa=[sp]+16 pc=[cfa-4] r4=[cfa-8]",
		"800897a8":   "cfa=[sp]+8 pc=[cfa-4] r4=[cfa-8] r7=[sp]",
		"078e00":     "cfa=[sp+32] pc=[sp+40] lr=[sp+36] (signal frame)",
		"9d":         "error",
		"9f":         "error",
		"b100":       "error",
		"b110":       "error",
		"b2ff":       "error",
		"b6":         "error",
		"c700":       "error",
		"ca":         "error",
		"ff":         "error",
		"84":         "error",
	} {
		data, _ := hex.DecodeString(opcodes)
		if got := text(compile(data, rule.Exidx)); got != want {
			t.Errorf("opcodes %s: got %s, want %s", opcodes, got, want)
		}
	}
}

func words(values ...uint32) (data []byte) {
	for _, value := range values {
		data = binary.LittleEndian.AppendUint32(data, value)
	}
	return data
}

const tableAddress = 0x1000

// index lays .ARM.extab and then the code out after the entries.
func index(data []byte, entries int) *Index {
	loaded := func(address uint64) []byte { return data[min(address-tableAddress, uint64(len(data))):] }
	return &Index{Entries: data[:min(entries*entryBytes, len(data))], Address: tableAddress, Loaded: loaded}
}

var everyKindOfEntry = words(
	0x100, 0x80a8b0b0, // inline
	0x108, cantUnwind,
	0x110, 56-20,
	0x118, 60-28,
	0x120, 68-36,
	0x128, 76-44,
	0x130, 0x83000000,
	0x8001a8b0,             // personality 0
	0x81010102, 0xa8b0b0b0, // personality 1
	0x82010303, 0xa8b0b0b0, // personality 2
	0x1234, 0x01010101, 0x8400b0b0, // generic
)

func TestEntries(t *testing.T) {
	for address, want := range map[uint64]string{
		0x10fe: "none",
		0x1100: "cfa=sp+8 pc=[cfa-4] r4=[cfa-8]",
		0x110e: "cfa=sp+8 pc=[cfa-4] r4=[cfa-8]",
		0x1110: "none",
		0x1120: "cfa=sp+16 pc=[cfa-4] r4=[cfa-8]",
		0x1130: "cfa=sp+28 pc=[cfa-4] r4=[cfa-8]",
		0x1140: "cfa=sp+40 pc=[cfa-4] r4=[cfa-8]",
		0x1150: "cfa=sp+28 pc=[cfa-4]",
		0x1160: "error",
	} {
		if got := text(index(everyKindOfEntry, 7).Rule(address)); got != want {
			t.Errorf("at %#x: got %s, want %s", address, got, want)
		}
	}
}

func TestCompactLookup(t *testing.T) {
	const none = -1
	three, two := words(20<<16, 40<<16|4, 70<<16|6), words(20<<16, 70<<16|6)
	for _, c := range []struct {
		pages, functions         []byte
		page, position, distance uint64
		index                    int
	}{
		{words(0, 2), three, 0, 4, 0, 40},
		{words(0, 2), three, 0, 50, 46, 40},
		{words(0, 2), three, 1, 0xffff, 0xfff9, 70},
		{words(0, 1), two, 2, 0, 0, none},
		{words(0, 1), two, 50, 6, 0, none},
		{words(0, 1, 1), two, 1, 4, 0x10004, 20},
		{words(0, 1, 1, 1), two, 0, 4, 4, 20},
		{words(0, 1, 1, 1), two, 2, 4, 0x20004, 20},
		{words(0, 1, 1, 1), two, 3, 4, 0x30004, 20},
		{words(0, 1, 2), words(20<<16, 70<<16|6, 80<<16|10), 1, 4, 0x10004, 20},
	} {
		table := Compact{pages: c.pages, functions: c.functions}
		distance, index, ok := table.function(c.page<<17 | c.position<<1)
		if !ok {
			index = none
		}
		if distance != c.distance || index != c.index {
			t.Errorf("%+v: got distance %#x and index %d", c, distance, index)
		}
	}
}

func FuzzIndex(f *testing.F) {
	for address := uint16(0x1100); address <= 0x1160; address += 0x10 {
		f.Add(everyKindOfEntry, uint8(7), address)
	}
	f.Fuzz(func(_ *testing.T, data []byte, entries uint8, address uint16) {
		text(index(data, int(entries)).Rule(uint64(address)))
	})
}

func FuzzCompact(f *testing.F) {
	f.Add(words(32, 1, 36, 1, 40, 4, 44, 4, 0, 0, 0x00000101, 0xb0b0a8b0), uint32(2))
	f.Fuzz(func(_ *testing.T, data []byte, offset uint32) {
		if table, err := ParseCompact(data); err == nil {
			text(table.Rule(uint64(offset)))
		}
	})
}

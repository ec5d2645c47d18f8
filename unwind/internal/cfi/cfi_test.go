package cfi

import (
	"encoding/binary"
	"encoding/hex"
	"strings"
	"testing"

	"github.com/fleetprof/fleetprof/internal/machine"
	"github.com/fleetprof/fleetprof/schemas/batch"
	"github.com/fleetprof/fleetprof/unwind/internal/rule"
)

func unhex(text string) []byte {
	data, err := hex.DecodeString(strings.ReplaceAll(text, " ", ""))
	if err != nil {
		panic(err)
	}
	return data
}

func withLength(text string) []byte {
	body := unhex(text)
	return append(binary.LittleEndian.AppendUint32(nil, uint32(len(body))), body...)
}

// debugFrame describes one x86-64 function from 0x1000 to 0x2000.
func debugFrame(program string) []byte {
	return append(withLength("ffffffff 04 00 08 00 01 78 10  0c0708 9001"), withLength("00000000 0010000000000000 0010000000000000"+program)...)
}

func text(r *rule.Rule, err error) string {
	switch {
	case r != nil:
		return r.Text(batch.Arch_ARCH_X86_64)
	case err != nil:
		return "error"
	default:
		return "none"
	}
}

var programs = []struct {
	name, program string
	address       uint64
	want          string
}{
	{"before the function", "", 0xfff, "none"},
	{"after it", "", 0x2000, "none"},
	{"before an advance", "41 0e10 8602", 0x1000, "cfa=rsp+8 pc=[cfa-8]"},
	{"after it", "41 0e10 8602 43 0d06", 0x1003, "cfa=rsp+16 pc=[cfa-8] rbp=[cfa-16]"},
	{"long advances", "0210 030001 0400020000 0e20 41 0e30", 0x1310, "cfa=rsp+32 pc=[cfa-8]"},
	{"a set location", "01 0018000000000000 0e20", 0x17ff, "cfa=rsp+8 pc=[cfa-8]"},
	{"in an epilogue", "0e10 8602 41 0a c6 0e08 41 0b", 0x1001, "cfa=rsp+8 pc=[cfa-8]"},
	{"remembered state", "0e10 8602 41 0a c6 0e08 41 0b", 0x1002, "cfa=rsp+16 pc=[cfa-8] rbp=[cfa-16]"},
	{"signed forms", "12067e 110303 2f0c01", 0x1000, "cfa=rbp+16 pc=[cfa-8] rbx=[cfa-24] r12=[cfa+8]"},
	{"values and registers", "140302 091005 070c 8602 0806 2e08", 0x1000, "cfa=rsp+8 pc=rdi rbx=cfa-16 r12=lost"},
	{"a realigned stack", "0f03767806 1006027600", 0x1000, "cfa=[rbp-8] pc=[cfa-8] rbp=[rbp]"},
	{"any other expression", "0f0477083122", 0x1000, "cfa=expression(77083122) pc=[cfa-8]"},
	{"vector registers", "9102 056001", 0x1000, "cfa=rsp+8 pc=[cfa-8]"},
	{"the outermost frame", "0710", 0x1000, "outermost frame"},
	{"nothing remembered", "0b", 0x1000, "error"},
	{"too much remembered", strings.Repeat("0a", 100), 0x1000, "error"},
	{"an unknown instruction", "3f00", 0x1000, "error"},
	{"an expression cut short", "0f7f00", 0x1000, "error"},
}

func TestPrograms(t *testing.T) {
	for _, c := range programs {
		if got := text(DebugFrame(&machine.AMD64, debugFrame(c.program)).Rule(c.address)); got != c.want {
			t.Errorf("%s: got %s, want %s", c.name, got, c.want)
		}
	}
}

func TestDiscardedFunctionsCoverNothing(t *testing.T) {
	data := append(debugFrame(""), withLength("00000000 0000000000000000 0008000000000000")...)
	if got := text(DebugFrame(&machine.AMD64, data).Rule(0x400)); got != "none" {
		t.Errorf("got %s", got)
	}
}

// ehFrame lies at 0x100, and describes a signal trampoline at 0x1000.
var ehFrame = append(withLength("00000000 01 7a504c525300 01 78 10 07 9b00000000 1b 1b 0c0708 9001"),
	withLength("23000000 d90e0000 10000000 04 00000000 0e10")...)

func TestDamagedHeaderFallsBackToTheSection(t *testing.T) {
	for entry, damaged := range map[string]bool{"00100000 1f010000": false, "00100000 07010000": true} {
		section, err := FromHeader(&machine.AMD64, unhex("011b033b fc000000 01000000"+entry), 0, func(uint64) []byte { return ehFrame })
		if err != nil {
			t.Fatal(err)
		}
		r, err := section.Rule(0x1004)
		if got := text(r, err); got != "cfa=rsp+16 pc=[cfa-8] (signal frame)" || (err != nil) != damaged {
			t.Errorf("entry %s: got %s and error %v", entry, got, err)
		}
	}
}

// fakeFrame has 0x100*n in register n, and in each word its address plus 1.
type fakeFrame struct{}

func (fakeFrame) Register(n uint8) (uint64, bool)    { return 0x100 * uint64(n), n < rule.Registers }
func (fakeFrame) Word(address uint64) (uint64, bool) { return address + 1, address != 0 }

func TestExpressions(t *testing.T) {
	const fails = 0xbad
	for code, want := range map[string]uint64{
		"":                              0x50,
		"7708 8000 3f1a 3b2a 3324 22":   0x708, // A PLT entry, before its push.
		"7708 800b 3f1a 3b2a 3324 22":   0x710,
		"920610 06 2308":                0x619,
		"09ff 19 0a0001 1e 34 1b 37 1d": 1,
		"31 32 33 17 1c 16 13":          1<<64 - 1,
		"31 280100 30 117c 31 26 1f":    2,
		"0a3412 9401":                   0x35,
		"30 06":                         fails,
		"31 30 1b":                      fails,
		"2ffdff":                        fails,
		"2f0080":                        fails,
		"13 13":                         fails,
		"927f00":                        fails,
		strings.Repeat("12", 40):        fails,
	} {
		got, ok := Evaluate(&machine.AMD64, string(unhex(code)), 0x50, fakeFrame{})
		if !ok {
			got = fails
		}
		if got != want {
			t.Errorf("%s: got %#x, want %#x", code, got, want)
		}
	}
}

func FuzzSection(f *testing.F) {
	f.Add(ehFrame, uint64(0x1004))
	for _, c := range programs {
		f.Add(debugFrame(c.program), c.address)
	}
	f.Fuzz(func(_ *testing.T, data []byte, address uint64) {
		for _, abi := range []*machine.Arch{&machine.AMD64, &machine.ARM64, &machine.ARM} {
			text(DebugFrame(abi, data).Rule(address))
			text(EHFrame(abi, data, 0x100).Rule(address))
			if section, err := FromHeader(abi, data, 0, func(uint64) []byte { return ehFrame }); err == nil {
				text(section.Rule(address))
			}
			Evaluate(abi, string(data), address, fakeFrame{})
		}
	})
}

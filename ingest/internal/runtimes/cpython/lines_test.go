package cpython

import (
	"encoding/json"
	"testing"

	"github.com/fleetprof/fleetprof/internal/testkit/testenv"
)

const printLineTables = `
import argparse, asyncio.base_events, dis, json, sys, types
def walk(code):
    lines = [0] * (len(code.co_code) // 2)
    if hasattr(code, "co_lines"):
        ranges = code.co_lines()
    else:
        ranges = [(start, len(code.co_code), line) for start, line in dis.findlinestarts(code)]
    for start, end, line in ranges:
        lines[start // 2:end // 2] = [line or 0] * (end // 2 - start // 2)
    table = code.co_linetable if hasattr(code, "co_lines") else code.co_lnotab
    yield {"Minor": sys.version_info[1], "Name": code.co_name, "Table": list(table), "First": code.co_firstlineno, "Lines": lines}
    for constant in code.co_consts:
        if isinstance(constant, types.CodeType):
            yield from walk(constant)
sources = [open(module.__file__).read() for module in (argparse, asyncio.base_events)]
sources.append("while a:" + "\n" * 5000 + " b = [" + "c," * 500 + "]")
json.dump([code for source in sources for code in walk(compile(source, "", "exec"))], sys.stdout)
`

func TestLinesAreThoseThatPythonGives(t *testing.T) {
	for _, python := range pythons(t) {
		var codes []struct {
			Minor uint64
			Name  string
			Table []byte
			First int
			Lines []uint32
		}
		if err := json.Unmarshal([]byte(testenv.Run(t, "", python, "-c", printLineTables)), &codes); err != nil || len(codes) < 100 {
			t.Fatalf("%s gave %d functions: %v", python, len(codes), err)
		}
		for _, c := range codes {
			for unit, want := range c.Lines {
				if got := lineAt(c.Minor, c.Table, c.First, unit); got != want {
					t.Fatalf("%s: unit %d of %s is on line %d, want %d", python, unit, c.Name, got, want)
				}
			}
		}
	}
}

func FuzzLines(f *testing.F) {
	f.Add([]byte{0x80, 0, 0xe8, 0x7f, 0x7f, 1, 0xf8}, uint16(7), uint16(1))
	f.Fuzz(func(t *testing.T, table []byte, first, unit uint16) {
		for minor := uint64(9); minor <= firstWithInlinedCalls; minor++ {
			line := lineAt(minor, table, int(first), int(unit))
			if before := lineAt(minor, table, int(first), -1); before != uint32(first) {
				t.Fatalf("3.%d: a frame that has not started is on line %d, not %d", minor, before, first)
			}
			// What follows the entry of a unit has no bearing on it.
			if minor == firstWithCFrames && line != 0 && lineAt(minor, append(table[:len(table)&^1:len(table)&^1], 1, 1), int(first), int(unit)) != line {
				t.Fatalf("3.%d: a later entry changed line %d", minor, line)
			}
		}
	})
}

package v8

import (
	"encoding/binary"
	"fmt"
	"strings"
	"unicode/utf16"

	"github.com/fleetprof/fleetprof/ingest/internal/runtimes"
	"github.com/fleetprof/fleetprof/ingest/internal/runtimes/runtimetest"
	"github.com/fleetprof/fleetprof/schemas/batch"
)

const (
	heapStart     = 0x1000_0000
	builtinsStart = 0x2000_0000
	stackStart    = 0x7000_0000
)

// fixture is a heap in Node 22's layout, and a reader of it.
type fixture struct {
	data []byte
	maps map[uint16]tagged
	// liveStack is the stack as it is when it is read.
	liveStack []byte
	reads     int
	reader    *reader
}

func newFixture(arch batch.Arch) *fixture {
	x := &fixture{maps: map[uint16]tagged{}}
	x.put(heapStart+1, 0) // The map of maps.
	l := &layout{release: releases[[2]uint64{12, 4}], classes: map[uint16]class{}, functionShared: 32, bytecodeData: 64, baselineKind: 10}
	for c := functionClass; c <= arrayClass; c++ {
		l.classes[firstNonString+uint16(c)] = c
	}
	a := architectures[arch]
	x.reader = newReader(runtimes.NewMemory(x, wordBytes), a, l, newBuiltins(span{builtinsStart, builtinsStart + pageBytes}, [128]byte{1}, a))
	x.reader.memory.Allow(runtimes.ReadAllowance)
	return x
}

func (x *fixture) Read(spans []runtimes.Span) error {
	x.reads++
	return runtimetest.Image{heapStart: withPageAfter(&x.data), stackStart: withPageAfter(&x.liveStack)}.Read(spans)
}

// withPageAfter returns some bytes and a page of zeros, which it keeps as their spare room.
func withPageAfter(data *[]byte) []byte {
	longer := append(*data, make([]byte, pageBytes)...)
	*data = longer[:len(*data)]
	return longer
}

func integer(n int) tagged { return tagged(n) << 32 }

func wordsOf(words ...tagged) (data []byte) {
	for _, word := range words {
		data = binary.LittleEndian.AppendUint64(data, uint64(word))
	}
	return data
}

func (x *fixture) put(words ...tagged) tagged {
	x.data = append(x.data, make([]byte, -len(x.data)&(codeAlignment-1))...)
	pointer := tagged(heapStart + len(x.data) + 1)
	x.data = append(x.data, wordsOf(words...)...)
	return pointer
}

func (x *fixture) set(pointer tagged, offset uint64, value tagged) {
	binary.LittleEndian.PutUint64(x.data[pointer.address()-heapStart+offset:], uint64(value))
}

func (x *fixture) instance(instanceType uint16, fields ...tagged) tagged {
	if x.maps[instanceType] == 0 {
		x.maps[instanceType] = x.put(heapStart+1, integer(int(instanceType)))
	}
	return x.put(append([]tagged{x.maps[instanceType]}, fields...)...)
}

func (x *fixture) object(c class, fields ...tagged) tagged {
	return x.instance(firstNonString+uint16(c), fields...)
}

func (x *fixture) bytes(data []byte) tagged {
	pointer := x.object(bytesClass, integer(len(data)))
	x.data = append(x.data, data...)
	return pointer
}

func (x *fixture) text(s string) tagged {
	units := utf16.Encode([]rune(s))
	pointer := x.instance(sequentialShape, integer(len(units)))
	x.data, _ = binary.Append(x.data, binary.LittleEndian, units)
	return pointer
}

type fakeFunction struct{ closure, shared, bytecode tagged }

// function makes one that starts on line 2, and whose bytecode is on line 3 from offset 4 on.
func (x *fixture) function(name string) (f fakeFunction) {
	script := x.object(scriptClass, x.text("\na\nb\nc\nd"), x.text("/app.js"), 0, 0, 0, 0, 0, integer(1))
	scope := x.object(scopeClass, integer(scopeHasName), 0, 0, x.text(name), 0, integer(1))
	f.bytecode = x.object(bytecodeClass, integer(8), 0, x.bytes(encodePositions(positionTable{{-1, at(1, -1)}, {4, at(3, -1)}})), 0, 0, 0, 0, 0)
	f.shared = x.object(sharedClass, f.bytecode, scope, 0, script)
	f.closure = x.object(functionClass, 0, 0, 0, f.shared)
	return f
}

// optimize makes code that no closure refers to, and returns its start. From offset 32 to 48, it is on line 5 of a callee inlined at line 4.
func (x *fixture) optimize(f, callee fakeFunction) uint64 {
	const size, turbofan = 128, 12
	literals := x.object(arrayClass, integer(1), callee.shared|2)
	data := x.object(arrayClass, integer(8), 0, 0, literals, 0, 0, 0, f.shared, x.bytes(wordsOf(tagged(at(5, -1)), 0)))
	positions := x.bytes(encodePositions(positionTable{{0, at(1, -1)}, {32, at(7, 0)}, {48, at(3, -1)}}))
	described := x.object(codeClass, data, positions, 0, 0, 0, integer(size)|turbofan)
	start := x.object(streamClass, described, 0, 0).address() + x.reader.streamHeader
	x.set(described, x.reader.codeStart, tagged(start))
	x.data = append(append(x.data, x.reader.arch.prologue...), make([]byte, size)...)
	return start
}

// interpretedFrame is six words, of which the last lies at the frame pointer.
func interpretedFrame(f fakeFunction, callerFP uint64) []tagged {
	return []tagged{integer(63 + 4), f.bytecode, 0, f.closure, f.closure, tagged(callerFP)}
}

// sample returns the offers that have an anchor, each as its slot in the stack and its lines.
func (x *fixture) sample(pc, fp, lr uint64, stack []byte) ([]runtimes.Frame, string) {
	arch, sample := x.reader.arch, runtimes.Sample{Stack: stack}
	sample.Registers.Set(int(arch.SP), stackStart)
	sample.Registers.Set(int(arch.FP), fp)
	sample.Registers.Set(int(arch.PC), pc)
	if lr != 0 {
		sample.Registers.Set(int(arch.LR), lr)
	}
	x.reader.memory.Allow(runtimes.ReadAllowance)
	frames, _ := x.reader.Read(nil, &sample)
	var offers []string
	for _, frame := range frames {
		if frame.Site.Anchor == batch.Anchor_ANCHOR_NONE {
			continue
		}
		text := fmt.Sprint((frame.Anchor - stackStart) / wordBytes)
		for _, line := range frame.Site.Lines {
			text += fmt.Sprintf(" %s:%d", line.Function, line.Line)
		}
		if frame.Site.Rule != arch.frameRule {
			text += " (own rule)"
		}
		offers = append(offers, text)
	}
	return frames, strings.Join(offers, ", ")
}

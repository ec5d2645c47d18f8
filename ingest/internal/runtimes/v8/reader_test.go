package v8

import (
	"encoding/binary"
	"slices"
	"strings"
	"testing"

	"github.com/fleetprof/fleetprof/ingest/internal/runtimes"
	"github.com/fleetprof/fleetprof/internal/machine"
	"github.com/fleetprof/fleetprof/schemas/batch"
)

var amd64, arm64 = batch.Arch(machine.AMD64.ID), batch.Arch(machine.ARM64.ID)

func slot(n uint64) uint64 { return stackStart + n*wordBytes }

// program is an optimized function, hot, under an interpreted one, main.
type program struct {
	*fixture
	main, hot fakeFunction
	code      uint64
}

func newProgram(arch batch.Arch) program {
	p := program{fixture: newFixture(arch)}
	p.main, p.hot = p.function("main"), p.function("hot")
	p.code = p.optimize(p.hot, p.function("inlined"))
	return p
}

// stack has hot's frame pointer at slot 4, and main's at slot 11.
func (p program) stack(top uint64) []byte {
	hot := []tagged{tagged(top), 0, p.hot.closure, p.hot.closure, tagged(slot(11)), builtinsStart + 9}
	return wordsOf(append(hot, interpretedFrame(p.main, 0)...)...)
}

func TestEachKindOfLeafKeepsItsCallersOnce(t *testing.T) {
	const native = 0x3000_0000
	for name, test := range map[string]struct {
		// pc and returnsTo count from hot's code, if they are small.
		pc, returnsTo, fp uint64
		want              string
	}{
		"optimized":                {pc: 70, fp: 4, want: "4 hot:3, 11 main:3"},
		"inlined":                  {pc: 40, fp: 4, want: "4 inlined:5 hot:4, 11 main:3"},
		"stale return address":     {pc: 70, returnsTo: 48, fp: 4, want: "4 hot:3, 11 main:3"},
		"recursion's prologue":     {pc: 0, returnsTo: 60, fp: 4, want: "4 hot:2 (own rule), 4 hot:3, 11 main:3"},
		"frameless builtin":        {pc: builtinsStart, returnsTo: 48, fp: 4, want: "4 (own rule), 4 inlined:5 hot:4, 11 main:3"},
		"bytecode handler":         {pc: builtinsStart, fp: 11, want: "11 main:3"},
		"native code, called fast": {pc: native, returnsTo: 60, fp: 4, want: "4 hot:3, 11 main:3"},
	} {
		for _, arch := range []batch.Arch{amd64, arm64} {
			p := newProgram(arch)
			p.sample(p.code+70, slot(4), 0, p.stack(0))
			pc, top, lr := test.pc, uint64(0), uint64(0)
			if pc < pageBytes {
				pc += p.code
			}
			if test.returnsTo != 0 {
				top = p.code + test.returnsTo
			}
			if arch == arm64 {
				top, lr = 0, top|0x7f<<48 // It is signed.
			}
			if _, got := p.sample(pc, slot(test.fp), lr, p.stack(top)); got != test.want {
				t.Errorf("%s on %v: got %q, want %q", name, arch, got, test.want)
			}
		}
	}
}

func TestFramesBeyondTheCopyCountOnlyWhileItsEndIsUnchanged(t *testing.T) {
	const returnAddress, padding = builtinsStart + 9, overlapBytes / wordBytes
	p := newProgram(amd64)
	unknown := fakeFunction{closure: p.object(otherClass)}
	p.liveStack = wordsOf(slices.Concat(
		make([]tagged, padding), interpretedFrame(p.hot, slot(padding+12)), []tagged{returnAddress},
		interpretedFrame(unknown, slot(padding+19)), []tagged{returnAddress}, interpretedFrame(p.main, 0),
	)...)
	copied := slices.Clone(p.liveStack[:(padding+7)*wordBytes])
	if _, got := p.sample(builtinsStart, slot(padding+5), 0, copied); got != "69 hot:3, 76, 83 main:3" {
		t.Errorf("got %q", got)
	}
	p.liveStack[padding*wordBytes+4]++ // hot has moved on.
	if _, got := p.sample(builtinsStart, slot(padding+5), 0, copied); got != "69 hot:3" {
		t.Errorf("after a change, got %q", got)
	}
}

func TestAKnownStackTakesFewReads(t *testing.T) {
	p := newProgram(amd64)
	first, _ := p.sample(p.code+40, slot(4), 0, p.stack(0))
	p.reads = 0
	if again, _ := p.sample(p.code+40, slot(4), 0, p.stack(0)); p.reads > 3 || !slices.Equal(first, again) {
		t.Errorf("%d reads gave %v after %v", p.reads, again, first)
	}
}

func TestAStrayPointerIntoTheHeapTakesFewReads(t *testing.T) {
	p := newProgram(amd64)
	var last tagged
	for range 2000 {
		last = p.object(otherClass, p.main.shared)
	}
	if c := p.reader.searchCode(last.address()); c != nil || p.reads > 20 {
		t.Errorf("%d reads found %v", p.reads, c)
	}
}

func TestAMovedObjectNeverGivesAWrongName(t *testing.T) {
	for name, test := range map[string]struct {
		collect func(p program)
		want    string
	}{
		"closure forwarded": {func(p program) {
			p.set(p.main.closure, 0, p.object(functionClass, 0, 0, 0, p.main.shared)-1)
			p.reader.forget()
		}, "11 main:3"},
		"known closure replaced": {func(p program) { p.set(p.main.closure, 32, p.hot.shared) }, "11 main:3"},
		"new closure replaced": {func(p program) {
			p.set(p.main.closure, 32, p.hot.shared)
			p.reader.forget()
		}, ""},
		"function replaced": {func(p program) { p.set(p.main.shared, sharedFunctionData, p.hot.bytecode) }, ""},
	} {
		p := newProgram(amd64)
		p.sample(builtinsStart, slot(11), 0, p.stack(0))
		test.collect(p)
		if _, got := p.sample(builtinsStart, slot(11), 0, p.stack(0)); got != test.want {
			t.Errorf("%s: got %q, want %q", name, got, test.want)
		}
	}
}

func TestCodeThatTakesAnothersPlaceIsReadAnew(t *testing.T) {
	p := newProgram(amd64)
	p.sample(p.code+70, slot(4), 0, p.stack(0))
	p.hot = p.function("newer")
	header := p.reader.streamHeader
	described := p.reader.metadata(tagged(p.optimize(p.hot, p.main) - header + 1)).pointer
	p.set(described, p.reader.codeStart, tagged(p.code))
	p.set(tagged(p.code-header+1), p.reader.streamCode, described)
	if _, got := p.sample(p.code+70, slot(4), 0, p.stack(0)); got != "4 newer:3, 11 main:3" {
		t.Errorf("got %q", got)
	}
}

func TestStringsOfEachShape(t *testing.T) {
	x := newFixture(amd64)
	latin1 := tagged(x.bytes([]byte("caf\xe9")).address() + arrayData)
	cons := x.instance(consShape, integer(4), x.text("ab"), x.text("𝑥"))
	loop := x.instance(thinShape, integer(1), 0)
	x.set(loop, stringData, loop)
	for pointer, want := range map[tagged]string{
		cons:                                    "ab𝑥",
		x.instance(thinShape, integer(4), cons): "ab𝑥",
		x.instance(slicedShape, integer(3), cons, integer(1)):                                         "b𝑥",
		x.instance(externalShape|oneByteBit, integer(4), 0, latin1):                                   "café",
		x.instance(externalShape|oneByteBit|uncachedBit, integer(4), x.put(99, 0, latin1, 4, 0, 0)-1): "café",
		x.text(strings.Repeat("n", 5000)):                                                             strings.Repeat("n", runtimes.MaxTextBytes),
		loop:                                                                                          "",
		x.instance(slicedShape, integer(3), cons, integer(2)):                                         "",
	} {
		if got, ok := x.reader.text(pointer); got != want || ok != (want != "") {
			t.Errorf("got %q and %v, want %q", got, ok, want)
		}
	}
}

func TestALargeScriptsLinesAreCountedOverSeveralSamples(t *testing.T) {
	const lines = 200_000
	x := newFixture(amd64)
	s := x.reader.script(x.object(scriptClass, x.text(strings.Repeat("a\r\n", lines)), x.text("big.js"), 0, 0, 0, 0, 0, integer(1)))
	for _, want := range []uint32{0, lines} {
		x.reader.blocksLeft = blocksPerSample
		if got, final := x.reader.line(s, 3*(lines-1)); got != want || final != (want != 0) {
			t.Errorf("got line %d and %v, want %d", got, final, want)
		}
	}
}

func TestAScriptsPathHoldsNoSourceOrSecret(t *testing.T) {
	for name, want := range map[string]string{
		"/srv/a b#1.js":                       "/srv/a b#1.js",
		"node:internal/timers":                "node:internal/timers",
		"file:///srv/a%20b.mjs?token=1":       "/srv/a b.mjs",
		"https://me:pass@example.com/a.js#k":  "https://example.com/a.js",
		"https://example.com/%zz?token=1":     "[URL]",
		" DATA:text/javascript,let secret=1;": "[data URL]",
		"let a\nlet b":                        "[eval]",
		"":                                    "[eval]",
	} {
		if got := scriptPath(name); got != want {
			t.Errorf("%q: got %q, want %q", name, got, want)
		}
	}
}

func TestGettersLeadToTheirVariables(t *testing.T) {
	if got := variableAMD64([]byte{0xf3, 0x0f, 0x1e, 0xfa, 0x48, 0x8b, 0x05, 0xf0, 0xff, 0xff, 0xff, 0xc3}, 0x5000); got != 0x5000+11-16 {
		t.Errorf("x86-64: got %#x", got)
	}
	if got := calleesAMD64([]byte{0x55, 0xe8, 0xf0, 0xff, 0xff, 0xff}, 0x5000); !slices.Equal(got, []uint64{0x5006 - 16}) {
		t.Errorf("x86-64: got callees %#x", got)
	}
	if got := calleesARM64([]byte{0x1f, 0x20, 0x03, 0xd5, 0xfe, 0xff, 0xff, 0x97}, 0x5000); !slices.Equal(got, []uint64{0x5004 - 8}) {
		t.Errorf("arm64: got callees %#x", got)
	}
	// adrp x0, one page back; add x0, x0, #0x20; ldr w0, [x0, #8]
	if got := variableARM64([]byte{0xe0, 0xff, 0xff, 0xf0, 0x00, 0x80, 0x00, 0x91, 0x00, 0x08, 0x40, 0xb9}, 0x5010); got != 0x4028 {
		t.Errorf("arm64: got %#x", got)
	}
}

// FuzzReader damages the heap and the stack. Each three bytes of damage are a place and a value, which keeps inputs short.
func FuzzReader(f *testing.F) {
	p := newProgram(amd64)
	f.Add([]byte{}, []byte{}, uint64(0), p.code+40, slot(4), uint64(0))
	f.Add([]byte{0, 1, 1}, []byte{}, p.code+48, uint64(builtinsStart), slot(4), uint64(0))
	f.Add([]byte{}, []byte{8, 0, 1}, uint64(0), p.code, slot(4), p.code+48)
	damaged := func(data, damage []byte) []byte {
		for data = slices.Clone(data); len(damage) >= 3; damage = damage[3:] {
			data[int(binary.LittleEndian.Uint16(damage))%len(data)] = damage[2]
		}
		return data
	}
	f.Fuzz(func(t *testing.T, inHeap, inStack []byte, top, pc, fp, lr uint64) {
		x := newFixture(amd64)
		if lr != 0 {
			x = newFixture(arm64)
		}
		x.data = damaged(p.data, inHeap)
		stack := damaged(p.stack(top), inStack)
		for range 2 { // The second time, from the caches.
			frames, _ := x.sample(pc, fp, lr, stack)
			for _, frame := range frames {
				if site := frame.Site; site.Start >= site.Limit || site.Anchor != batch.Anchor_ANCHOR_NONE && frame.Anchor < stackStart {
					t.Fatalf("offered %+v at %#x", site, frame.Anchor)
				}
			}
		}
	})
}

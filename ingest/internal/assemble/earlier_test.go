package assemble

import (
	"bytes"
	"encoding/binary"
	"math/rand/v2"
	"slices"
	"testing"

	"github.com/fleetprof/fleetprof/ingest/internal/perfevent"
	"github.com/fleetprof/fleetprof/schemas/batch"
)

const (
	codeStart, stackTop   = 0x5555_0000_0000, 0x7ffc_0001_0000
	frameWords, maxFrames = 28, 280
	copyBytes             = 16 << 10
	testPID               = 7
	// The caller's return address is the last word of the stack.
	callerAt = stackTop - 8
)

var le = binary.LittleEndian

// recursion samples a made-up thread, in which several callers share one recursion.
type recursion struct {
	*Assembler
	event *perfevent.Event
	// argument returns the word that a caller hands down through every frame.
	argument func(caller uint64) uint64
	random   *rand.Rand
	batches  []*batch.Batch
	// callers holds the true caller of each sample.
	callers []uint64
}

func newRecursion(argument func(caller uint64) uint64) *recursion {
	const spAndIP = 1<<7 | 1<<8
	r := &recursion{argument: argument, random: rand.New(rand.NewPCG(1, 2))}
	r.event = &perfevent.Event{Name: "cycles", Attr: perfevent.Attr{SampleType: perfevent.SampleTID | perfevent.SampleStackUser, RegsUser: spAndIP}}
	r.Assembler = New(Config{Events: &perfevent.Events{List: []*perfevent.Event{r.event}}, Arch: batch.Arch_ARCH_X86_64, Emit: func(b *batch.Batch) error {
		r.batches = append(r.batches, b)
		return nil
	}})
	r.Tracker.Mmap(perfevent.Mmap{PID: testPID, Start: codeStart, Length: 0x1000, Path: "/bin/p", Executable: true})
	return r
}

func (r *recursion) take(t testing.TB, tid uint32, caller uint64, depth int) {
	frame := make([]byte, 8*frameWords)
	le.PutUint64(frame, codeStart+0x10)
	le.PutUint64(frame[8:], r.argument(caller))
	stack := le.AppendUint64(bytes.Repeat(frame, depth), caller)
	registers := le.AppendUint64(le.AppendUint64(nil, stackTop-uint64(len(stack))), codeStart)
	r.sample = perfevent.Sample{Mode: perfevent.ModeUser, ABI: perfevent.ABI64, PID: testPID, TID: tid, Registers: registers, Stack: stack[:min(len(stack), copyBytes)]}
	r.callers = append(r.callers, caller)
	if err := r.addRow(r.event, r.event, nil, uint64(len(r.callers))*1e6, 1); err != nil {
		t.Fatal(err)
	}
}

// run takes samples at random depths under two callers. Nothing carries over from one to the next.
func (r *recursion) run(t testing.TB, samples int) {
	for range samples {
		r.take(t, testPID, codeStart+0x100+r.random.Uint64N(2), 1+r.random.IntN(maxFrames))
	}
}

// joined reports for each sample whether its earlier words reach its caller. It fails on a wrong caller.
func (r *recursion) joined(t *testing.T) (joined []bool) {
	t.Helper()
	if err := r.Flush(); err != nil {
		t.Fatal(err)
	}
	var state batch.State
	for _, b := range r.batches {
		for _, sample := range b.All() {
			reaches := false
			if len(sample.EarlierWords) > 0 {
				if state.Decode(batch.Arch_ARCH_X86_64, sample.State) != nil || state.Extend(sample.EarlierWords) != nil {
					t.Fatalf("sample %d is damaged", len(joined))
				}
				caller, status := state.Word(callerAt)
				if reaches = status == batch.WordKnown; reaches && caller != r.callers[len(joined)] {
					t.Fatalf("sample %d went under %#x, want %#x", len(joined), caller, r.callers[len(joined)])
				}
			}
			joined = append(joined, reaches)
		}
	}
	return joined
}

func handsDownAFunction(caller uint64) uint64 { return caller + 0x100 }

func TestEarlierWordsLeadToTheRightCallerOrNone(t *testing.T) {
	for _, c := range []struct {
		name        string
		argument    func(uint64) uint64
		least, most int
	}{
		// Of 2,000 samples, about 1,480 are cut.
		{"the frames differ in a code address", handsDownAFunction, 1300, 1550},
		{"the frames differ in a number", func(caller uint64) uint64 { return caller & 1 }, 1200, 1550},
		{"the frames are identical", func(uint64) uint64 { return 0 }, 0, 0},
	} {
		t.Run(c.name, func(t *testing.T) {
			r := newRecursion(c.argument)
			r.run(t, 2000)
			if n := len(slices.DeleteFunc(r.joined(t), func(joined bool) bool { return !joined })); n < c.least || n > c.most {
				t.Errorf("%d samples were joined, want %d to %d", n, c.least, c.most)
			}
		})
	}
}

func TestOneGlimpseOfACallerProvesNothing(t *testing.T) {
	r := newRecursion(func(uint64) uint64 { return 0 })
	for i := range uint64(100) {
		if r.take(t, testPID, codeStart+0x100+i%2, 100); i == 10 {
			r.take(t, testPID, codeStart+0x100, 60)
		}
	}
	if slices.Contains(r.joined(t), true) {
		t.Error("a sample was joined")
	}
}

func TestWhereBatchesAreCutChangesNoJoin(t *testing.T) {
	whole, cut := newRecursion(handsDownAFunction), newRecursion(handsDownAFunction)
	whole.run(t, 400)
	for range 400 {
		cut.run(t, 1)
		if err := cut.Flush(); err != nil {
			t.Fatal(err)
		}
	}
	if want := whole.joined(t); !slices.Contains(want, true) || !slices.Equal(cut.joined(t), want) {
		t.Error("batches of one sample are joined differently")
	}
}

func TestAThreadIsForgottenWhenItEndsBeginsOrExecs(t *testing.T) {
	const execFlag = 1 << 13
	ids := le.AppendUint64(nil, testPID<<32|testPID)
	task := slices.Concat(ids, ids, make([]byte, 8))
	for name, c := range map[string]struct {
		kind uint32
		misc uint16
		body []byte
	}{
		"exit": {perfevent.RecordExit, 0, task},
		"fork": {perfevent.RecordFork, 0, task},
		"exec": {perfevent.RecordComm, execFlag, slices.Concat(ids, []byte("another\x00"))},
	} {
		r := newRecursion(handsDownAFunction)
		r.run(t, 50)
		record := append(le.AppendUint16(le.AppendUint16(le.AppendUint32(nil, c.kind), c.misc), uint16(8+len(c.body))), c.body...)
		if err := r.Record(r.event, record, 1e9); err != nil || len(r.earlier.threads) != 0 || r.earlier.size != 0 {
			t.Errorf("after %s: %d bytes are remembered, error %v", name, r.earlier.size, err)
		}
	}
}

func TestEarlierStacksStayWithinTheirMemory(t *testing.T) {
	var fresh uint64
	r := newRecursion(func(uint64) uint64 { fresh++; return fresh })
	largest := 0
	for i := range uint32(3000) {
		r.take(t, 100+i%40*(i%2), codeStart+0x100, 1+r.random.IntN(maxFrames))
		largest = max(largest, r.earlier.size)
	}
	if largest > maxRememberedBytes || largest < maxRememberedBytes*3/4 {
		t.Errorf("at most %d bytes were remembered, want nearly %d", largest, maxRememberedBytes)
	}
}

func BenchmarkSampleOfADeepStack(b *testing.B) {
	r := newRecursion(handsDownAFunction)
	r.Emit = func(*batch.Batch) error { return nil }
	for b.Loop() {
		r.run(b, 1)
	}
}

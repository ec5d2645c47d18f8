package cpython

import (
	"encoding/json"
	"fmt"
	"io"
	"os"
	"os/exec"
	"runtime"
	"slices"
	"strconv"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/google/go-cmp/cmp"

	"github.com/fleetprof/fleetprof/ingest/internal/runtimes"
	"github.com/fleetprof/fleetprof/ingest/internal/runtimes/remote"
	"github.com/fleetprof/fleetprof/ingest/internal/runtimes/runtimetest"
	"github.com/fleetprof/fleetprof/internal/machine"
	"github.com/fleetprof/fleetprof/schemas/batch"
)

var host = machine.Find(func(arch *machine.Arch) bool { return arch.GoArch == runtime.GOARCH })

// report is what a thread of testdata/waiters.py says of itself.
type report struct {
	Case   string
	TID    int
	Frames []runtimes.Line
}

type waiters struct {
	testing.TB
	pid     int
	input   io.Writer
	reports *json.Decoder
}

func startWaiters(t testing.TB, python string, attributes *syscall.SysProcAttr, cases ...string) *waiters {
	t.Helper()
	command := exec.CommandContext(t.Context(), python, append([]string{"-W", "ignore", "testdata/waiters.py"}, cases...)...)
	command.SysProcAttr = attributes
	input, err := command.StdinPipe()
	if err != nil {
		t.Fatal(err)
	}
	output, err := command.StdoutPipe()
	if err != nil {
		t.Fatal(err)
	}
	if err := command.Start(); err != nil && attributes != nil {
		t.Skipf("needs to make namespaces: %v", err)
	} else if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { _ = command.Wait() })
	return &waiters{t, command.Process.Pid, input, json.NewDecoder(output)}
}

func (w *waiters) next() (r report) {
	w.Helper()
	if err := w.reports.Decode(&r); err != nil {
		w.Fatal(err)
	}
	return r
}

// sample waits until a thread is reading its input, and copies its stack.
func (w *waiters) sample(tid, stackBytes int) *runtimes.Sample {
	w.Helper()
	var call []string
	for len(call) < 4 || call[0] != strconv.Itoa(syscall.SYS_READ) || call[1] != "0x0" {
		text, err := os.ReadFile(fmt.Sprintf("/proc/%d/syscall", tid))
		if err != nil {
			w.Fatal(err)
		}
		call = strings.Fields(string(text))
		runtime.Gosched()
	}
	sample := &runtimes.Sample{TID: uint32(tid)}
	for i, register := range []uint8{host.SP, host.PC} {
		value, err := strconv.ParseUint(call[len(call)-2+i], 0, 64)
		if err != nil {
			w.Fatal(err)
		}
		sample.Registers.Set(int(register), value)
	}
	process, part := remote.Process{PID: uint32(tid)}, make([]byte, 64)
	for len(sample.Stack) < stackBytes {
		if _, err := process.ReadAt(part, int64(sample.Registers.Values[host.SP])+int64(len(sample.Stack))); err != nil {
			break
		}
		sample.Stack = append(sample.Stack, part...)
	}
	return sample
}

func attach(t testing.TB, process *runtimes.Process) *reader {
	t.Helper()
	attached, err := Runtime{}.Attach(process)
	r, ok := attached.(*reader)
	if !ok {
		t.Fatal(err)
	}
	return r
}

func attachTo(t testing.TB, pid int) *reader {
	t.Helper()
	return attach(t, runtimetest.Child(t, Runtime{}, pid, batch.Arch(host.ID)))
}

// linesOf reads a sample, and checks that its anchors go up the stack.
func linesOf(t testing.TB, r *reader, sample *runtimes.Sample) (lines []runtimes.Line) {
	t.Helper()
	r.memory.Allow(runtimes.ReadAllowance)
	frames, err := r.Read(nil, sample)
	if err != nil {
		t.Fatal(err)
	}
	below := sample.Registers.Values[host.SP]
	for _, f := range frames {
		if f.Anchor < below {
			t.Errorf("%v is anchored at %#x, below %#x", f.Site.Lines, f.Anchor, below)
		}
		below, lines = f.Anchor, append(lines, f.Site.Lines...)
	}
	return lines
}

func forEachPython(t *testing.T, test func(t *testing.T, python string)) {
	t.Helper()
	for _, python := range pythons(t) {
		t.Run(python, func(t *testing.T) { test(t, python) })
	}
}

const usualStackBytes = 16 << 10

func TestFramesAreThoseThatPythonSees(t *testing.T) {
	cases := []string{"through_c", "generators", "thrown", "coroutines", "specialized", "names", "recursion", "wait"}
	for name, start := range map[string]struct {
		attributes *syscall.SysProcAttr
		cases      []string
	}{
		"threads": {nil, cases},
		"traced":  {nil, []string{"traced"}},
		"PID namespace": {&syscall.SysProcAttr{
			Cloneflags: syscall.CLONE_NEWPID | syscall.CLONE_NEWUSER, UidMappings: []syscall.SysProcIDMap{{HostID: os.Getuid(), Size: 1}},
		}, cases},
	} {
		t.Run(name, func(t *testing.T) {
			forEachPython(t, func(t *testing.T, python string) {
				w := startWaiters(t, python, start.attributes, start.cases...)
				var reports []report
				for range start.cases {
					reports = append(reports, w.next())
				}
				r := attachTo(t, w.pid)
				for _, want := range reports {
					if diff := cmp.Diff(want.Frames, linesOf(t, r, w.sample(want.TID, usualStackBytes))); diff != "" {
						t.Errorf("%s (-Python +read):\n%s", want.Case, diff)
					}
				}
			})
		})
	}
}

func TestChildForkedFromAThread(t *testing.T) {
	forEachPython(t, func(t *testing.T, python string) {
		w := startWaiters(t, python, nil, "wait", "forked")
		for _, want := range []report{w.next(), w.next()} {
			if diff := cmp.Diff(want.Frames, linesOf(t, attachTo(t, want.TID), w.sample(want.TID, usualStackBytes))); diff != "" {
				t.Errorf("%s (-Python +read):\n%s", want.Case, diff)
			}
		}
	})
}

func TestSubinterpreterStandsInsideItsCaller(t *testing.T) {
	forEachPython(t, func(t *testing.T, python string) {
		if exec.CommandContext(t.Context(), python, "-c", "import _testcapi").Run() != nil {
			t.Skip("this build has no _testcapi")
		}
		w := startWaiters(t, python, nil, "subinterpreter")
		w.next()
		var names []string
		for _, line := range linesOf(t, attachTo(t, w.pid), w.sample(w.pid, usualStackBytes)) {
			names = append(names, line.Function)
		}
		if want := []string{"elsewhere", "<module>", "subinterpreter", "<module>"}; !slices.Equal(names, want) {
			t.Errorf("got %q, want %q", names, want)
		}
	})
}

// step lets the only thread go on to its next wait.
func (w *waiters) step() {
	w.Helper()
	if _, err := w.input.Write([]byte{0}); err != nil {
		w.Fatal(err)
	}
}

func TestCodeAtAReusedAddressIsReadAgain(t *testing.T) {
	forEachPython(t, func(t *testing.T, python string) {
		w := startWaiters(t, python, nil, "replaced")
		want := w.next()
		r := attachTo(t, w.pid)
		for range 19 {
			if diff := cmp.Diff(want.Frames, linesOf(t, r, w.sample(w.pid, usualStackBytes))); diff != "" {
				t.Fatalf("(-Python +read):\n%s", diff)
			}
			w.step()
			want = w.next()
		}
	})
}

func TestLateSampleGetsTheFramesOfItsOwnTime(t *testing.T) {
	forEachPython(t, func(t *testing.T, python string) {
		w := startWaiters(t, python, nil, "moves_on")
		then := w.next()
		r, sample := attachTo(t, w.pid), w.sample(w.pid, usualStackBytes)
		for range 3 {
			linesOf(t, r, sample)
		}
		w.step()
		w.next()
		w.sample(w.pid, 0)
		var names []string
		for _, line := range linesOf(t, r, sample) {
			names = append(names, line.Function)
		}
		// The earlier reads supply those that have returned.
		want := []string{then.Frames[0].Function, then.Frames[1].Function, "moves_on", "<module>"}
		if !slices.Equal(names, want) {
			t.Errorf("got %q, want %q", names, want)
		}
	})
}

func TestLoopsThatHaveReturnedComeFromEarlierReads(t *testing.T) {
	forEachPython(t, func(t *testing.T, python string) {
		w := startWaiters(t, python, nil, "leaves_c")
		then := w.next()
		r, sample := attachTo(t, w.pid), w.sample(w.pid, usualStackBytes)
		if r.Minor < firstWithInlinedCalls {
			t.Skip("it keeps one frame for all calls of wait, so the copy fits the later call too")
		}
		linesOf(t, r, sample)
		w.step()
		w.next()
		w.sample(w.pid, 0)
		if diff := cmp.Diff(then.Frames, linesOf(t, r, sample)); diff != "" {
			t.Errorf("(-Python +read):\n%s", diff)
		}
	})
}

func TestNativeFramesThatFillTheCopy(t *testing.T) {
	forEachPython(t, func(t *testing.T, python string) {
		w := startWaiters(t, python, nil, "generators")
		want := w.next()
		r := attachTo(t, w.pid)
		linesOf(t, r, w.sample(w.pid, usualStackBytes))
		short := w.sample(w.pid, 0)
		if diff := cmp.Diff(want.Frames, linesOf(t, r, short)); diff != "" {
			t.Errorf("(-Python +read):\n%s", diff)
		}
		short.Age = time.Hour
		if lines := linesOf(t, r, short); len(lines) > 0 {
			t.Errorf("a sample from before the last read has %v", lines)
		}
	})
}

func TestThreadWithoutAStateGetsNoFrames(t *testing.T) {
	forEachPython(t, func(t *testing.T, python string) {
		w := startWaiters(t, python, nil, "wait", "through_c")
		w.next()
		neighbour := w.sample(w.next().TID, usualStackBytes)
		// A native thread whose stack lies just below a Python thread's.
		native := &runtimes.Sample{TID: 1 << 30, Stack: make([]byte, usualStackBytes)}
		native.Registers.Set(int(host.SP), neighbour.Registers.Values[host.SP]-1<<20)
		r := attachTo(t, w.pid)
		for range 3 {
			if lines := linesOf(t, r, native); len(lines) > 0 {
				t.Fatalf("it has %v", lines)
			}
		}
	})
}

// recording is a source that keeps what it has read, and then lets a fuzzer change it.
type recording struct {
	live   runtimes.Source
	pages  map[uint64][]byte
	places []uint64
}

func (r *recording) Read(spans []runtimes.Span) error {
	const pageBytes = 4096
	for _, span := range spans {
		for address, into := span.Address, span.Into; len(into) > 0; {
			start := address &^ (pageBytes - 1)
			if r.pages[start] == nil {
				page := make([]byte, pageBytes)
				if r.live == nil || r.live.Read([]runtimes.Span{{Address: start, Into: page}}) != nil {
					return runtimes.ErrUnmapped
				}
				r.pages[start] = page
			}
			n := copy(into, r.pages[start][address-start:])
			for at := 0; r.live != nil && at < n; at++ {
				if into[at] != 0 {
					r.places = append(r.places, address+uint64(at))
				}
			}
			address, into = address+uint64(n), into[n:]
		}
	}
	return nil
}

// FuzzReader changes bytes in the memory and the stack of real processes. Each three bytes are a place and a value.
func FuzzReader(f *testing.F) {
	type subject struct {
		process *runtimes.Process
		memory  *recording
		sample  *runtimes.Sample
	}
	var subjects []subject
	for _, python := range pythons(f) {
		w := startWaiters(f, python, nil, "coroutines")
		w.next()
		s := subject{
			runtimetest.Child(f, Runtime{}, w.pid, batch.Arch(host.ID)),
			&recording{live: &remote.Process{PID: uint32(w.pid)}, pages: map[uint64][]byte{}}, w.sample(w.pid, usualStackBytes),
		}
		s.process.Memory = runtimes.NewMemory(s.memory, int(host.WordBytes))
		s.process.Memory.Allow(runtimes.AttachAllowance)
		if len(linesOf(f, attach(f, s.process), s.sample)) == 0 {
			f.Fatal("the unchanged process has no frames")
		}
		slices.Sort(s.memory.places)
		s.memory.live, s.memory.places = nil, slices.Compact(s.memory.places)
		subjects = append(subjects, s)
	}
	f.Add(uint8(0), []byte("\x00\x10\xff\x01\x00\x08"), []byte("\x00\x20\x03"), uint16(usualStackBytes))
	f.Fuzz(func(t *testing.T, which uint8, inMemory, inStack []byte, stackBytes uint16) {
		s := subjects[int(which)%len(subjects)]
		for ; len(inMemory) >= 3; inMemory = inMemory[3:] {
			address := s.memory.places[(int(inMemory[0])<<8|int(inMemory[1]))%len(s.memory.places)]
			place := &s.memory.pages[address&^4095][address&4095]
			defer func(old byte) { *place = old }(*place)
			*place = inMemory[2]
		}
		sample := *s.sample
		sample.Stack = slices.Clone(sample.Stack[:min(int(stackBytes), len(sample.Stack))])
		for ; len(inStack) >= 3 && len(sample.Stack) > 0; inStack = inStack[3:] {
			sample.Stack[(int(inStack[0])<<8|int(inStack[1]))%len(sample.Stack)] = inStack[2]
		}
		s.process.Memory.Allow(runtimes.AttachAllowance)
		r, err := Runtime{}.Attach(s.process)
		if err != nil {
			return
		}
		start, _ := s.process.Binary.Extent()
		for _, pc := range []uint64{0, start} {
			sample.Registers.Set(int(host.PC), pc)
			s.process.Memory.Allow(runtimes.ReadAllowance)
			frames, _ := r.Read(nil, &sample)
			for _, f := range frames {
				if line := f.Site.Lines[0]; f.Anchor < sample.Registers.Values[host.SP] || max(len(line.Function), len(line.File)) > runtimes.MaxTextBytes {
					t.Fatalf("offered %v at %#x", line, f.Anchor)
				}
			}
		}
	})
}

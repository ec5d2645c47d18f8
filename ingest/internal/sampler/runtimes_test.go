package sampler

import (
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"os/exec"
	"path/filepath"
	"runtime"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/fleetprof/fleetprof/ingest/internal/probe"
	"github.com/fleetprof/fleetprof/ingest/internal/runtimes"
	"github.com/fleetprof/fleetprof/ingest/internal/track"
	"github.com/fleetprof/fleetprof/internal/format/language"
	"github.com/fleetprof/fleetprof/internal/testkit/testenv"
	"github.com/fleetprof/fleetprof/schemas/batch"
)

// toy reads testdata/toy.c.
type toy struct {
	language language.Language
	// before, if set, is told each name that has been read.
	before func(name string) error
}

func (t toy) Language() language.Language { return t.language }

func (toy) Recognizes(b runtimes.Binary) bool {
	_, ok := b.Symbol("toy_frame")
	return ok
}

func (t toy) Attach(p *runtimes.Process) (runtimes.Reader, error) {
	frame, _ := p.Binary.Symbol("toy_frame")
	if p.Memory.CString(frame.Address) == "" {
		return nil, runtimes.ErrNotReady
	}
	return toyReader{t, p, frame.Address}, nil
}

type toyReader struct {
	toy
	*runtimes.Process
	frame uint64
}

func (r toyReader) Read(dst []runtimes.Frame, sample *runtimes.Sample) ([]runtimes.Frame, error) {
	name := r.Memory.CString(r.frame)
	if r.before != nil {
		if err := r.before(name); err != nil {
			return dst, err
		}
	}
	site := &runtimes.Site{Anchor: batch.Anchor_ANCHOR_WITHIN, Lines: []runtimes.Line{{Function: name}}}
	return append(dst, runtimes.Frame{Site: site, Anchor: sample.Registers.Values[r.Arch.SP()] + 8}), nil
}

// buildToy returns a program whose runtime is in the library beside it.
func buildToy(t *testing.T) (program, library string) {
	t.Helper()
	dir, gcc := t.TempDir(), testenv.Program(t, "gcc")
	program, library = filepath.Join(dir, "toy"), filepath.Join(dir, "libtoy.so")
	testenv.Run(t, "testdata", gcc, "-shared", "-pthread", "-fPIC", "-o", library, "toy.c")
	testenv.Run(t, "testdata", gcc, "-o", program, "main.c", library)
	return program, library
}

// tally adds up values by "EVENT LANGUAGE:FRAME... (ERROR)".
type tally struct {
	values   map[string]time.Duration
	warnings []string
	lost     int64
}

func (c *tally) add(b *batch.Batch) error {
	b.Producer = make([]byte, batch.ProducerBytes)
	sites := b.Samples.RuntimeSites
	for i, index := range b.Samples.Series {
		key := b.Series[index].Event
		if len(b.Samples.RuntimeDepths) > 0 {
			for _, site := range sites[:b.Samples.RuntimeDepths[i]] {
				location := b.Locations[b.RuntimeSites[site].GetLocation()]
				key += " " + b.Binaries[location.GetBinary()].Path + location.Lines[0].Function
			}
			sites = sites[b.Samples.RuntimeDepths[i]:]
		}
		if failure := b.Series[index].Labels["runtime_error"]; failure != "" {
			key += " (" + failure + ")"
		}
		c.values[key] += time.Duration(b.Samples.Values[i])
	}
	return b.Validate()
}

// want fails unless each key has a good part of the toy's 200 ms.
func (c *tally) want(t *testing.T, keys ...string) {
	t.Helper()
	for _, key := range keys {
		if c.values[key] < 50*time.Millisecond {
			t.Errorf("too little of %q in %v", key, c.values)
		}
	}
}

func openFor(t *testing.T, config Config) (*Sampler, *tally) {
	t.Helper()
	c := &tally{values: map[string]time.Duration{}}
	config.Frequency, config.StackBytes, config.Flush, config.Emit = 199, 4096, time.Hour, c.add
	config.Warn, config.Wants = func(text string) { c.warnings = append(c.warnings, text) }, func(string) bool { return false }
	config.Offer = func(_, _ string, file *os.File) { file.Close() }
	s, err := Open(config)
	if errors.Is(err, probe.ErrUnavailable) {
		testenv.Skip(t, "%v", err)
	} else if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(s.Close)
	return s, c
}

// record samples a command from its exec to its exit.
func record(t *testing.T, config Config, command *exec.Cmd) *tally {
	t.Helper()
	runtime.LockOSThread() // The thread and its events end with the test.
	config.NextExec = true
	s, c := openFor(t, config)
	if err := command.Start(); err != nil {
		t.Fatal(err)
	}
	s.Probe.Follow(command.Process.Pid)
	return c.until(t, s, command)
}

func (c *tally) until(t *testing.T, s *Sampler, command *exec.Cmd) *tally {
	t.Helper()
	ctx, exited := context.WithCancelCause(t.Context())
	go func() { exited(command.Wait()) }()
	if err := s.Run(ctx); err != nil {
		t.Fatal(err)
	}
	_, c.lost = s.Totals()
	return c
}

func python(before func(string) error) Config {
	return Config{Runtimes: []runtimes.Runtime{toy{language.Python, before}}}
}

func TestRuntimeFramesFollowForkAndExec(t *testing.T) {
	t.Parallel()
	program, _ := buildToy(t)
	record(t, python(nil), exec.Command(program, "first", "fork", "exec", "second")).want(t, "cpu [python]first", "cpu [python]child", "cpu [python]second")
}

func TestAProcessMayHoldTwoRuntimes(t *testing.T) {
	t.Parallel()
	program, _ := buildToy(t)
	config := Config{Runtimes: []runtimes.Runtime{toy{language: language.Python}, toy{language: language.Java}}}
	record(t, config, exec.Command(program, "both")).want(t, "cpu [python]both [java]both")
}

// lastingToy may be read late from its first sample on.
type lastingToy struct{ toy }

func (lastingToy) YoungFor() time.Duration { return 0 }

func TestALastingRuntimeIsReadWithoutAWakeUpForEachSample(t *testing.T) {
	t.Parallel()
	program, _ := buildToy(t)
	command, config := exec.Command(program, "read", "late", "late"), Config{Runtimes: []runtimes.Runtime{lastingToy{toy{language: language.Java}}}}
	input := startWaiting(t, command)
	config.PID = command.Process.Pid
	s, c := openFor(t, config)
	input.Close()
	if c.until(t, s, command).want(t, "cpu [java]late"); s.prompt.isWanted() {
		t.Error("each sample is to wake the reader")
	}
}

func TestAFailingReaderCostsOnlyItsProcess(t *testing.T) {
	t.Parallel()
	program, _ := buildToy(t)
	config := python(func(name string) error {
		switch name {
		case "child":
			panic("a fault of the reader")
		case "future":
			return fmt.Errorf("version 9 is %w", runtimes.ErrUnsupported)
		}
		return nil
	})
	c := record(t, config, exec.Command(program, "fork", "parent", "exec", "future"))
	c.want(t, "cpu (python: its reader failed)", "cpu [python]parent", "cpu (python: version 9 is not supported)")
	if all := strings.Join(c.warnings, "\n"); strings.Count(all, "version 9") != 1 || strings.Count(all, "its reader failed") != 1 {
		t.Errorf("the warnings are %q", c.warnings)
	}
}

func TestABlockedReadLosesNoSamples(t *testing.T) {
	t.Parallel()
	program, _ := buildToy(t)
	config := python(func(name string) error {
		if name == "child" {
			<-t.Context().Done()
		}
		return nil
	})
	c := record(t, config, exec.Command(program, "fork", "parent"))
	if c.want(t, "cpu (python: reading it takes too long)"); c.lost != 0 || c.values["cpu"]+c.values["cpu [python]parent"] < 50*time.Millisecond {
		t.Errorf("%d samples were lost, and the others are %v", c.lost, c.values)
	}
}

func TestTimeOffTheCPUHasRuntimeFrames(t *testing.T) {
	t.Parallel()
	program, _ := buildToy(t)
	config := python(nil)
	config.OffCPU = true
	record(t, config, exec.Command(program, "busy", "sleep", "busy")).want(t, "off-cpu [python]asleep")
}

// startWaiting returns once the toy has loaded its library and waits for its input to be closed.
func startWaiting(t *testing.T, command *exec.Cmd) (input io.Closer) {
	t.Helper()
	pipe, err := command.StdinPipe()
	if err != nil {
		t.Fatal(err)
	}
	if err := command.Start(); err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { pipe.Close() })
	if _, err := pipe.Write(make([]byte, 68<<10)); err != nil { // It is more than a pipe holds.
		t.Fatal(err)
	}
	return pipe
}

func TestARunningProcessWhoseFirstThreadHasExitedIsRead(t *testing.T) {
	t.Parallel()
	program, _ := buildToy(t)
	command, config := exec.Command(program, "read", "leave", "orphan"), python(nil)
	input := startWaiting(t, command)
	config.PID = command.Process.Pid
	s, c := openFor(t, config)
	input.Close()
	c.until(t, s, command).want(t, "cpu [python]orphan")
}

func TestALibraryThatIsOutOfReachIsReadFromTheProcess(t *testing.T) {
	program, library := buildToy(t)
	command := exec.Command(program, "read")
	input := startWaiting(t, command)
	defer func() { input.Close(); _ = command.Wait() }()
	pid, ps := uint32(command.Process.Pid), newProcesses(track.New(), newFiles(ignore), ignore)
	ps.read(pid, pid)
	code := ps.tracker.Process(pid).Space.Code
	loaded := (&recognizer{processes: ps}).loaded(pid, code[slices.IndexFunc(code, func(m track.Mapping) bool { return m.Binary.Path == library })])
	frame := func() runtimes.Symbol {
		binary, done, err := loaded.Open()
		if err != nil {
			t.Fatal(err)
		}
		defer done()
		symbol, _ := binary.Symbol("toy_frame")
		return symbol
	}
	inFile := frame()
	loaded.mapping.BuildID = "00" // No file is the right one.
	if inMemory := frame(); inFile.Size != 64 || inMemory != inFile {
		t.Errorf("the file gives %x, and the process %x", inFile, inMemory)
	}
	if loaded.mapping.Path = "/another.so"; !loaded.Replaced() {
		t.Error("another library is taken to be mapped")
	}
}

func TestASecondMappingOfABinaryDoesNotPlaceItsSymbols(t *testing.T) {
	node, other := new(track.Binary), new(track.Binary)
	code := track.Mappings{{Start: 0x1000, Binary: other}, {Start: 0x2000, Offset: 0x9000, Binary: node}, {Start: 0x7000, Offset: 0x4000, Binary: node}}
	if got := loadersMapping(code, code[1]); got != code[2] {
		t.Errorf("got the mapping at %#x", got.Start)
	}
}

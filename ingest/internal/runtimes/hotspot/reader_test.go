package hotspot

import (
	"encoding/binary"
	"errors"
	"fmt"
	"slices"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/fleetprof/fleetprof/ingest/internal/runtimes"
	"github.com/fleetprof/fleetprof/schemas/batch"
)

func mustAttach(t *testing.T, m *image, arch batch.Arch) runtimes.Reader {
	t.Helper()
	r, err := m.attach(arch)
	if err != nil {
		t.Fatal(err)
	}
	return r
}

// offers returns a line for each frame of a sample in the compiled method.
func offers(t *testing.T, r runtimes.Reader, cpu *processor) string {
	t.Helper()
	frames, err := r.Read(nil, sampleIn(cpu, codeAt+0x10))
	if err != nil {
		t.Fatal(err)
	}
	var text strings.Builder
	for _, frame := range frames {
		for _, line := range frame.Site.Lines {
			fmt.Fprintf(&text, "%s %s:%d, ", line.Function, line.File, line.Line)
		}
		fmt.Fprintf(&text, "at %#x: %s\n", frame.Anchor, describe(cpu, frame.Site.Rule))
	}
	return text.String()
}

func TestCompiledAndInterpretedFrames(t *testing.T) {
	const want = `com.acme.Work.inner com/acme/Work.java:6, com.acme.Work.outer com/acme/Work.java:5, at 0x0: sp+32 [sp+24] [sp+16]
Interpreter :0, at 0x0: [fp-8] [fp+8] [fp+0]
com.acme.Work.outer com/acme/Work.java:4, at 0x70080: [fp-8] [fp+8] [fp+0]
call_stub :0, at 0x0: fp+16 [fp+8] [fp+0]
`
	for arch, cpu := range processors {
		m := newImage()
		r := mustAttach(t, m, arch)
		if got := offers(t, r, cpu); got != want {
			t.Errorf("%s:\n%s\nwant:\n%s", arch, got, want)
		}
		m.reads = 0
		if got := offers(t, r, cpu); got != want || m.reads != 1 {
			t.Errorf("%s, from the cache with %d reads:\n%s", arch, m.reads, got)
		}
	}
}

func TestAReusedAddressGetsItsNewName(t *testing.T) {
	for name, test := range map[string]struct {
		change func(*image)
		gone   string
	}{
		"another class": {func(m *image) { m.write(classAt+6, "com/acme/Play") }, "Work.inner"},
		"another compilation": {func(m *image) {
			m.put(nmethodAt+imageFields["nmethod::_compile_id"], 2)
			m.put(nmethodAt+0x1c0, outerAt, outerAt)
		}, "inner"},
		"freed code": {func(m *image) { m.put(blockAt, 4, 0) }, "inner"},
	} {
		m := newImage()
		r := mustAttach(t, m, batch.Arch_ARCH_X86_64)
		before := offers(t, r, &amd64)
		test.change(m)
		got, want := offers(t, r, &amd64), offers(t, mustAttach(t, m, batch.Arch_ARCH_X86_64), &amd64)
		if got != want || !strings.Contains(before, test.gone) || strings.Contains(got, test.gone) {
			t.Errorf("after %s:\n%s\nwant:\n%s", name, got, want)
		}
	}
}

func TestWhatHasLastedIsCheckedLessOftenButSoonEnough(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		m := newImage()
		r := mustAttach(t, m, batch.Arch_ARCH_X86_64)
		offers(t, r, &amd64)
		const samples = 1000
		m.reads = 0
		for range samples {
			offers(t, r, &amd64)
		}
		if m.reads > samples/10 {
			t.Errorf("%d samples took %d reads", samples, m.reads)
		}
		m.write(classAt+6, "com/acme/Play")
		time.Sleep(maxTrust)
		if got := offers(t, r, &amd64); strings.Contains(got, "Work.inner") {
			t.Errorf("a class that has gone still gives its name:\n%s", got)
		}
	})
}

func TestSamplesThatHaveWaitedShareOneCheck(t *testing.T) {
	m := newImage()
	r, sample := mustAttach(t, m, batch.Arch_ARCH_X86_64), sampleIn(&amd64, codeAt+0x10)
	offers(t, r, &amd64)
	m.reads, sample.Age = 0, time.Hour
	if frames, err := r.Read(nil, sample); err != nil || len(frames) != 4 || m.reads != 0 {
		t.Errorf("a sample from before the last check has %d frames after %d reads, and error %v", len(frames), m.reads, err)
	}
}

func TestNothingHalfReadIsKept(t *testing.T) {
	m := newImage()
	want := offers(t, mustAttach(t, m, batch.Arch_ARCH_X86_64), &amd64)
	for reads := 0; ; reads++ {
		r := mustAttach(t, m, batch.Arch_ARCH_X86_64)
		m.memory.Allow(runtimes.Allowance{Reads: reads, Bytes: 1 << 20})
		if _, err := r.Read(nil, sampleIn(&amd64, codeAt+0x10)); err == nil {
			return
		}
		m.memory.Allow(runtimes.ReadAllowance)
		if got := offers(t, r, &amd64); got != want {
			t.Fatalf("after a sample that was cut at %d reads:\n%s", reads, got)
		}
	}
}

func TestAttachSaysWhyNot(t *testing.T) {
	for _, test := range []struct {
		address, value uint64
		arch           batch.Arch
		want           error
		text           string
	}{
		{versionAt, 11, batch.Arch_ARCH_X86_64, runtimes.ErrUnsupported, "HotSpot 11"},
		{versionAt, 26, batch.Arch_ARCH_ARM64, runtimes.ErrUnsupported, "HotSpot 26"},
		{versionAt, 21, batch.Arch_ARCH_ARM, runtimes.ErrUnsupported, "architecture"},
		{imageFields["AbstractInterpreter::_code"], 0, batch.Arch_ARCH_X86_64, runtimes.ErrNotReady, ""},
		{queueAt + imageFields["StubQueue::_buffer_limit"], 1 << 20, batch.Arch_ARCH_X86_64, runtimes.ErrNotReady, ""},
	} {
		m := newImage()
		m.put(test.address, test.value)
		if _, err := m.attach(test.arch); !errors.Is(err, test.want) || !strings.Contains(err.Error(), test.text) {
			t.Errorf("with %d at %#x: %v, want %v and %q", test.value, test.address, err, test.want, test.text)
		}
	}
}

// FuzzReader damages the process and the sample. Each three bytes of damage are a place and a value.
func FuzzReader(f *testing.F) {
	for _, pc := range []uint16{codeAt + 0x10 - imageStart, codeAt + 4 - imageStart, interpreterAt - imageStart} {
		f.Add([]byte{}, sampleIn(&amd64, 0).Stack, wordsOf(interpreterAt, 0, 0, innerAt), pc, false)
		f.Add([]byte{0x10, 0x05, 0x01}, sampleIn(&arm64, 0).Stack, []byte{}, pc, true)
	}
	f.Fuzz(func(t *testing.T, damage, stack, registers []byte, pc uint16, isARM bool) {
		m, arch := newImage(), batch.Arch_ARCH_X86_64
		if isARM {
			arch = batch.Arch_ARCH_ARM64
		}
		for ; len(damage) >= 3; damage = damage[3:] {
			m.data[uint64(binary.LittleEndian.Uint16(damage))%(m.free-imageStart)] = damage[2]
		}
		r, err := m.attach(arch)
		if err != nil {
			return
		}
		sample := sampleIn(processors[arch], imageStart+uint64(pc))
		sample.Stack = stack
		for n := range min(len(registers)/wordBytes, len(sample.Registers.Values)) {
			sample.Registers.Set(n, binary.LittleEndian.Uint64(registers[n*wordBytes:]))
		}
		frames, _ := r.Read(nil, sample)
		if len(frames) > runtimes.MaxFrames || slices.ContainsFunc(frames, func(frame runtimes.Frame) bool {
			return frame.Site.Anchor != batch.Anchor_ANCHOR_NONE && frame.Anchor < sample.Registers.Values[processors[arch].sp]
		}) {
			t.Errorf("offers %+v", frames)
		}
	})
}

func TestAFrameMayLieInItsCallersUnusedRoom(t *testing.T) {
	sample := sampleIn(&arm64, interpreterAt+0x20)
	copy(sample.Stack[sample.Registers.Values[arm64.fp]-senderSPSlot-stackAt:], wordsOf(stackAt))
	frames, err := mustAttach(t, newImage(), batch.Arch_ARCH_ARM64).Read(nil, sample)
	i := slices.IndexFunc(frames, func(frame runtimes.Frame) bool { return frame.Anchor != 0 })
	if err != nil || i < 0 || describe(&arm64, frames[i].Site.Rule) != "fp+16 [fp+8] [fp+0]" {
		t.Errorf("offers %+v, with error %v", frames, err)
	}
}

package sampler

import (
	"io"
	"os"
	"reflect"
	"strconv"
	"syscall"
	"testing"
	"time"

	"github.com/fleetprof/fleetprof/ingest/internal/perfevent"
	"github.com/fleetprof/fleetprof/ingest/internal/track"
	"github.com/fleetprof/fleetprof/internal/elfimage/buildid"
	"github.com/fleetprof/fleetprof/internal/testkit/testenv"
	"github.com/fleetprof/fleetprof/schemas/batch"
)

func ignore(string) {}

func ourProgram(t *testing.T) (*os.File, string) {
	t.Helper()
	file, err := os.Open("/proc/self/exe")
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { file.Close() })
	return file, buildid.Of(file)
}

func TestAProcessIsReadAgainAfterAShortage(t *testing.T) {
	_, want := ourProgram(t)
	ps, self := newProcesses(track.New(), newFiles(ignore), ignore), uint32(os.Getpid())
	sample := &perfevent.Sample{PID: self, TID: self, Mode: perfevent.ModeUser, IP: uint64(reflect.ValueOf(ignore).Pointer())}
	ps.beforeSample(sample)
	mapping := ps.tracker.Process(self).Space.Code.Find(sample.IP).Binary.Source
	mapping.Inode, mapping.BuildID = 1, ""

	restore := testenv.ExhaustDescriptors(t)
	ps.add(mapping, time.Now())
	ps.known[self].missed = time.Now().Add(-time.Hour)
	ps.tidy()
	restore()

	ps.known[self].read = time.Time{}
	ps.beforeSample(sample)
	if got := ps.tracker.Process(self).Space.Code.Find(sample.IP).Binary.BuildID; got != want {
		t.Errorf("the build ID is %q, want %q", got, want)
	}
}

func TestAShortageDoesNotMakeProcessesDead(t *testing.T) {
	ps, parent := newProcesses(track.New(), newFiles(ignore), ignore), uint32(os.Getppid())
	ps.read(parent, parent)
	ps.known[parent].missed = time.Now().Add(-time.Hour)
	testenv.ExhaustDescriptors(t)
	if ps.tidy(); !ps.tracker.Known(parent) {
		t.Error("a running process was forgotten")
	}
}

func TestAShortageIsNotRememberedAsNoBuildID(t *testing.T) {
	f := newFiles(ignore)
	learn := func(before func()) string {
		handle, info, _ := f.open("/proc/self/exe")
		before()
		id, _ := f.learn(fileKey{1, 1}, perfevent.Mmap{}, handle, info)
		return id
	}
	var restore func()
	learn(func() { restore = testenv.ExhaustDescriptors(t) })
	restore()
	if _, want := ourProgram(t); learn(func() {}) != want {
		t.Errorf("the build ID is not %q", want)
	}
}

// stumbling fails one read.
type stumbling struct {
	io.ReaderAt
	at, reads int
}

func (s *stumbling) ReadAt(data []byte, offset int64) (int, error) {
	if s.reads++; s.reads == s.at {
		return 0, syscall.EIO
	}
	return s.ReaderAt.ReadAt(data, offset)
}

func TestAFailedReadGivesNoBuildID(t *testing.T) {
	file, _ := ourProgram(t)
	for at := 1; at <= 4; at++ {
		if id, err := wholeBuildID(&stumbling{ReaderAt: file, at: at}); id != "" || err == nil {
			t.Errorf("read %d failed, which gives %q, %v", at, id, err)
		}
	}
}

func TestKernelNamesAreReadAgainAfterAShortage(t *testing.T) {
	var k kernel
	tracker, restore := track.New(), testenv.ExhaustDescriptors(t)
	k.load(tracker, batch.Arch_ARCH_X86_64, ignore)
	if restore(); !k.outdated() {
		t.Fatal("the failure is final")
	}
	if k.load(tracker, batch.Arch_ARCH_X86_64, ignore); k.outdated() || len(tracker.Kernel.Code) == 0 {
		t.Error("the kernel has no code")
	}
}

func TestTheJITMapOfAnEarlierProcessIsNotUsed(t *testing.T) {
	const pid = 1<<22 + 1
	root := t.TempDir()
	if err := os.Mkdir(root+"/tmp", 0o700); err != nil {
		t.Fatal(err)
	}
	if err := os.WriteFile(root+"/tmp/perf-"+strconv.Itoa(pid)+".map", []byte("1000 10 old\n"), 0o600); err != nil {
		t.Fatal(err)
	}
	var js jits
	for born, want := range map[time.Time]bool{{}: true, time.Now().Add(-time.Minute): true, time.Now().Add(time.Minute): false} {
		if got := js.hold(pid, born, []string{root}).open(); got != want {
			t.Errorf("for a process born at %v, the map is used: %v", born, got)
		}
		js.release()
	}
}

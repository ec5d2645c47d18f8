package watch

import (
	"fmt"
	"os"
	"testing"
	"testing/synctest"
	"time"

	"github.com/fleetprof/fleetprof/ingest/internal/runtimes"
	"github.com/fleetprof/fleetprof/ingest/internal/runtimes/exports"
	"github.com/fleetprof/fleetprof/ingest/internal/runtimes/remote"
	"github.com/fleetprof/fleetprof/internal/format/language"
	"github.com/fleetprof/fleetprof/schemas/batch"
)

// noProcess is above every real ID.
const noProcess = 1 << 23

// script is a runtime, its binary and its reader, which do as they are told.
type script struct {
	attachErr error
	replaced  bool
	bytes     int
	read      func(*runtimes.Memory)

	attached int
	memory   *runtimes.Memory
}

func (*script) Language() language.Language            { return language.Java }
func (*script) Recognizes(runtimes.Binary) bool        { return true }
func (*script) Open() (*exports.Binary, func(), error) { return new(exports.Binary), func() {}, nil }
func (s *script) Replaced() bool                       { return s.replaced }
func (s *script) Bytes() int                           { return s.bytes }

func (s *script) Attach(p *runtimes.Process) (runtimes.Reader, error) {
	s.attached, s.memory = s.attached+1, p.Memory
	return s, s.attachErr
}

func (s *script) Read(dst []runtimes.Frame, _ *runtimes.Sample) ([]runtimes.Frame, error) {
	if s.read != nil {
		s.read(s.memory)
	}
	return append(dst, runtimes.Frame{Site: new(runtimes.Site)}), nil
}

func watcher(t *testing.T) *Watcher {
	w := New()
	t.Cleanup(w.Close)
	return w
}

func (s *script) in(w *Watcher, pid uint32) *Process {
	w.Add(pid, s, s)
	return w.Process(pid)
}

func sample(p *Process) runtimes.Offers {
	defer synctest.Wait()
	return p.Read(batch.Arch_ARCH_ARM64, &runtimes.Sample{Stack: make([]byte, 16<<10)}).Wait(nil)
}

// sampleFor samples 20 times a second, and returns the last offers.
func sampleFor(p *Process, d time.Duration) (offers runtimes.Offers) {
	for range d / (50 * time.Millisecond) {
		time.Sleep(50 * time.Millisecond) // The clock is the bubble's.
		offers = sample(p)
	}
	return offers
}

func TestFailuresAreLabelledAndTriedAgain(t *testing.T) {
	for _, c := range []struct {
		script
		atOnce, later string
	}{
		{script{attachErr: runtimes.ErrNotReady}, "", ""},
		{script{attachErr: remote.ErrGone}, "", ""},
		{script{attachErr: runtimes.ErrUnmapped}, "", "java: its runtime cannot be read"},
		{script{attachErr: fmt.Errorf("at 0x1234: %w", remote.ErrDenied)}, "java: no right to read its memory", "java: no right to read its memory"},
		{script{attachErr: fmt.Errorf("version \xff is %w", runtimes.ErrUnsupported)}, "java: version \uFFFD is not supported", "java: version \uFFFD is not supported"},
		{script{attachErr: runtimes.ErrUnsupported, replaced: true}, "", ""},
	} {
		synctest.Test(t, func(t *testing.T) {
			p := c.in(watcher(t), noProcess)
			if atOnce, later := sample(p).Failure, sampleFor(p, time.Minute).Failure; atOnce != c.atOnce || later != c.later || c.attached > 60 {
				t.Errorf("%v: first %q and later %q, after %d tries", c.attachErr, atOnce, later, c.attached)
			}
			c.attachErr = nil
			if offers := sampleFor(p, longestRetry+time.Second); len(offers.Frames) != 1 || offers.Failure != "" {
				t.Errorf("once the cause is gone: %+v", offers)
			}
		})
	}
}

func TestAStartingRuntimeLosesNoLaterSample(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		s := &script{attachErr: runtimes.ErrNotReady}
		p := s.in(watcher(t), noProcess)
		sampleFor(p, 200*time.Millisecond)
		if s.attachErr = nil; len(sampleFor(p, 50*time.Millisecond).Frames) != 1 {
			t.Error("the next sample has no frame")
		}
	})
}

func TestReadersAreDroppedWhenLargeIdleOrDead(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		w, hot := watcher(t), &script{bytes: 1 << 20}
		for pid := range uint32(100) {
			sampleFor((&script{bytes: 1 << 20}).in(w, noProcess+1+pid), 50*time.Millisecond)
			if sampleFor(hot.in(w, noProcess), 50*time.Millisecond); w.readerBytes > maxReaderBytes {
				t.Fatalf("the readers keep %d bytes", w.readerBytes)
			}
		}
		before := w.readerBytes
		if w.Forget(noProcess); hot.attached != 1 || w.readerBytes > before-hot.bytes {
			t.Errorf("the busiest process was attached %d times, and its exit freed %d bytes", hot.attached, before-w.readerBytes)
		}
		time.Sleep(idleAfter + time.Second)
		if w.Tidy(); w.readerBytes != 0 || len(sample(w.Process(noProcess+100)).Frames) != 1 {
			t.Errorf("idle readers keep %d bytes, or do not come back", w.readerBytes)
		}
	})
}

func TestABlockedProcessCostsLittleTimeAndMemory(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		w, began := watcher(t), time.Now()
		p := (&script{read: func(*runtimes.Memory) { <-t.Context().Done() }}).in(w, noProcess)
		offers := sampleFor(p, time.Minute)
		if waited := time.Since(began) - time.Minute; waited > 10*time.Second || w.queuedBytes > maxQueuedBytes/2 || offers.Failure != "java: reading it takes too long" {
			t.Errorf("after waiting for %v, %d bytes are queued, and the failure is %q", waited, w.queuedBytes, offers.Failure)
		}
		if len(sample(new(script).in(w, noProcess+1)).Frames) != 1 {
			t.Error("another process has no frames")
		}
	})
}

func TestAProcessCannotMakeEverySampleCostly(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		reads := 0
		p := (&script{read: func(m *runtimes.Memory) {
			for m.ReadSpans(nil) {
				reads++
			}
		}}).in(watcher(t), noProcess)
		if sampleFor(p, 10*time.Second); reads > maxReadDebt+200*readsPerSample || reads < maxReadDebt {
			t.Errorf("200 samples took %d reads", reads)
		}
	})
}

func TestAnOldSampleIsNotReadFromALaterProcessWithItsID(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		p := new(script).in(watcher(t), uint32(os.Getpid()))
		frames := func() int {
			return len(p.Read(batch.Arch_ARCH_ARM64, &runtimes.Sample{Age: time.Second}).Wait(nil).Frames)
		}
		same := frames()
		synctest.Wait()
		if p.started -= time.Millisecond; same != 1 || frames() != 0 {
			t.Errorf("%d frames from the same process, and %d from another", same, frames())
		}
	})
}

type lastingScript struct{ *script }

func (lastingScript) Language() language.Language { return language.Python }
func (lastingScript) YoungFor() time.Duration     { return time.Minute }

func TestOnlyAnOldProcessWhoseRuntimesAllLastCanWait(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		w, s := watcher(t), new(script)
		w.Add(noProcess, lastingScript{s}, s)
		young := w.Process(noProcess).Urgent()
		time.Sleep(time.Minute)
		old := w.Process(noProcess).Urgent()
		if mixed := s.in(w, noProcess).Urgent(); !young || old || !mixed {
			t.Errorf("urgent when young: %v, when old: %v, and with a second runtime: %v", young, old, mixed)
		}
	})
}

func TestACallerInAHurryDoesNotWait(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		p := (&script{read: func(*runtimes.Memory) { <-t.Context().Done() }}).in(watcher(t), noProcess)
		began, hurry := time.Now(), make(chan struct{})
		time.AfterFunc(time.Millisecond, func() { close(hurry) })
		if p.Read(batch.Arch_ARCH_ARM64, new(runtimes.Sample)).Wait(hurry); time.Since(began) != time.Millisecond {
			t.Errorf("it waited for %v", time.Since(began))
		}
	})
}

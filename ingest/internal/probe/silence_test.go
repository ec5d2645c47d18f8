package probe

import (
	"errors"
	"maps"
	"os/exec"
	"strings"
	"syscall"
	"testing"
	"time"

	"golang.org/x/sys/unix"

	"github.com/fleetprof/fleetprof/ingest/internal/perfevent"
	"github.com/fleetprof/fleetprof/ingest/internal/procfs"
	"github.com/fleetprof/fleetprof/internal/testkit/testenv"
)

func TestASilentCPUIsToldFromAnIdleOne(t *testing.T) {
	const idle, sampled, silent, inKernel = 0, 1, 2, 3
	times := map[int]procfs.CPUTime{}
	p := &Probe{
		config: Config{Frequency: 19}, UserOnly: true, rings: map[int]*ring{idle: {}, sampled: {}, silent: {}, inKernel: {}},
		cpuTimes: func() (map[int]procfs.CPUTime, error) { return times, nil },
	}
	for look, want := range []map[int]time.Duration{{}, {}, {silent: 4 * time.Second}} {
		busy := time.Hour + time.Duration(look)*2*time.Second
		times[idle], times[sampled], times[silent] = procfs.CPUTime{User: time.Hour}, procfs.CPUTime{User: busy}, procfs.CPUTime{User: busy}
		times[inKernel], p.rings[sampled].active = procfs.CPUTime{System: busy}, true
		if got := p.silent(); !maps.Equal(got, want) {
			t.Errorf("look %d gives %v, want %v", look, got, want)
		}
	}
}

// probeOfSpinner samples a busy process of its own.
func probeOfSpinner(t *testing.T) *Probe {
	spinner := exec.CommandContext(t.Context(), "sh", "-c", "while :; do :; done")
	if err := spinner.Start(); err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { _ = spinner.Wait() })
	p, err := Open(Config{PID: spinner.Process.Pid, Frequency: 100, StackBytes: MinStackBytes, Warn: func(string) {}})
	if errors.Is(err, ErrUnavailable) {
		testenv.Skip(t, "needs leave to sample: %v", err)
	} else if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(p.Close)
	return p
}

type tally struct {
	samples, lost uint64
	warnings      string
}

// refreshUntil refreshes as the agent does, but more often.
func (c *tally) refreshUntil(t *testing.T, p *Probe, done func() bool) {
	t.Helper()
	for ticks, late := time.Tick(50*time.Millisecond), time.After(2*time.Minute); !done(); {
		select {
		case <-late:
			t.Fatalf("gave up at %+v", *c)
		case <-ticks:
		}
		c.warnings += strings.Join(p.Refresh(func(_ *perfevent.Event, r perfevent.Record) {
			switch r.Type() {
			case perfevent.RecordSample:
				c.samples++
			case perfevent.RecordLost:
				c.lost += r.Lost()
			}
		}), "\n")
	}
}

func TestASilentCPUIsReportedCountedAndSampledAgain(t *testing.T) {
	for name, request := range map[string]uint{"events stop": unix.PERF_EVENT_IOC_DISABLE, "rings stop": unix.PERF_EVENT_IOC_PAUSE_OUTPUT} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			p := probeOfSpinner(t)
			for _, r := range p.rings {
				if err := unix.IoctlSetInt(r.events[0], request, 1); err != nil {
					t.Fatal(err)
				}
			}
			var c tally
			c.refreshUntil(t, p, func() bool { return c.warnings != "" })
			if !strings.Contains(c.warnings, "has gone silent") || c.lost < 100 {
				t.Errorf("after over 2 s at 100 Hz: %+v", c)
			}
			c.samples = 0
			if c.refreshUntil(t, p, func() bool { return c.samples >= 10 }); p.Ended() {
				t.Error("the process is taken for ended")
			}
		})
	}
}

func TestAShortageWhileReopeningIsNoExit(t *testing.T) {
	p := probeOfSpinner(t)
	cpus, _ := onlineCPUs()
	p.detach(cpus)
	restore := testenv.ExhaustDescriptors(t)
	if err := p.reattach(cpus); !errors.Is(err, syscall.EMFILE) || p.Ended() {
		t.Errorf("got %v, ended %v", err, p.Ended())
	}
	restore()
	var c tally
	c.refreshUntil(t, p, func() bool { return c.samples > 0 })
}

func TestALaterProcessWithTheIDIsNotAttached(t *testing.T) {
	p := probeOfSpinner(t)
	cpus, _ := onlineCPUs()
	p.detach(cpus)
	p.started -= time.Minute
	if err := p.reattach(cpus); err != nil || len(p.rings) != 0 || !p.Ended() {
		t.Errorf("got %v, %d rings, ended %v", err, len(p.rings), p.Ended())
	}
}

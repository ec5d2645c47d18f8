package probe

import (
	"errors"
	"os"
	"os/exec"
	"strconv"
	"testing"
	"time"

	"github.com/fleetprof/fleetprof/ingest/internal/perfevent"
	"github.com/fleetprof/fleetprof/internal/testkit/testenv"
)

// cgroupOf moves a process into a new cgroup, which is removed after the process has ended.
func cgroupOf(t *testing.T, process *exec.Cmd) string {
	t.Helper()
	parent, err := openCgroup("")
	if err != nil {
		testenv.Skip(t, "needs cgroups: %v", err)
	}
	defer parent.Close()
	folder, err := os.MkdirTemp(parent.Name(), "fleetprof-test-")
	if err != nil {
		t.Skip("needs leave to make a cgroup: ", err)
	}
	t.Cleanup(func() {
		_ = process.Wait()
		os.Remove(folder)
	})
	if err := os.WriteFile(folder+"/cgroup.procs", []byte(strconv.Itoa(process.Process.Pid)), 0); err != nil {
		t.Skip("needs leave to fill a cgroup: ", err)
	}
	return folder
}

func TestEachSampleWakesUsOnlyOnRequest(t *testing.T) {
	for _, scope := range []string{"process", "cgroup"} {
		t.Run(scope, func(t *testing.T) {
			spinner := exec.CommandContext(t.Context(), "sh", "-c", "while :; do :; done")
			if err := spinner.Start(); err != nil {
				t.Fatal(err)
			}
			t.Cleanup(func() { _ = spinner.Wait() })
			config := Config{PID: spinner.Process.Pid, Frequency: 100, StackBytes: MinStackBytes, MayBePrompt: true, Warn: func(string) {}}
			if scope == "cgroup" {
				config.PID, config.Cgroup = 0, cgroupOf(t, spinner)
			}
			p, err := Open(config)
			if errors.Is(err, ErrUnavailable) {
				testenv.Skip(t, "needs leave to sample: %v", err)
			} else if err != nil {
				t.Fatal(err)
			}
			defer p.Close()
			for _, prompt := range []bool{false, true, false, true} {
				p.SetPrompt(prompt, func(*perfevent.Event, perfevent.Record) {})
				wakesDuring(p, 5) // Each ring signals once when we begin to listen.
				if wakes := wakesDuring(p, 10); wakes > 0 != prompt {
					t.Errorf("with prompt %v, 10 samples woke us %d times", prompt, wakes)
				}
			}
		})
	}
}

func wakesDuring(p *Probe, samples int) (wakes int) {
	for tick := time.Tick(20 * time.Millisecond); samples > 0; {
		select {
		case <-p.Wake():
			wakes++
		case <-tick:
		}
		p.Read(func(_ *perfevent.Event, r perfevent.Record) {
			if r.Type() == perfevent.RecordSample {
				samples--
			}
		})
	}
	return wakes
}

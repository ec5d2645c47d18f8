package main

import (
	"cmp"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"time"
)

// cost is what one run of a command took.
type cost struct {
	cpu, wall time.Duration
	peakMiB   int
}

func (c cost) String() string { return fmt.Sprintf("%.2f s, %d MiB", c.cpu.Seconds(), c.peakMiB) }

// measure runs a command with its output thrown away, and gives the cost even of one that fails.
// perf stat counts the children that nobody waits for too, as perf script's addr2line processes are.
func (b *bench) measure(command ...string) (c cost, _ error) {
	clock, memory := filepath.Join(b.scratch, "clock"), filepath.Join(b.scratch, "memory")
	wrapper := []string{"-f", "%M", "-o", memory, "perf", "stat", "-x", " ", "-e", "task-clock", "-o", clock, "--"}
	process := exec.CommandContext(b.ctx, "time", append(wrapper, command...)...)
	var complaints strings.Builder
	process.Stderr = &complaints
	var milliseconds float64
	var peakKiB int
	err := cmp.Or(process.Run(), scanLastLine(clock, &milliseconds), scanLastLine(memory, &peakKiB))
	if err != nil {
		err = fmt.Errorf("%s: %w\n%s", process, err, &complaints)
	}
	return cost{cpu: time.Duration(milliseconds * float64(time.Millisecond)), peakMiB: peakKiB >> 10}, err
}

func scanLastLine(path string, into ...any) error {
	content, err := os.ReadFile(path)
	if err != nil {
		return err
	}
	lines := strings.Split(strings.TrimSpace(string(content)), "\n")
	_, err = fmt.Sscan(lines[len(lines)-1], into...)
	return err
}

// median makes several runs, and returns the middle of each figure.
func (b *bench) median(run func() (cost, error)) (cost, error) {
	var cpu, wall []time.Duration
	var peak []int
	for range max(b.runs, 1) {
		c, err := run()
		if err != nil {
			return c, err
		}
		cpu, wall, peak = append(cpu, c.cpu), append(wall, c.wall), append(peak, c.peakMiB)
	}
	return cost{middle(cpu), middle(wall), middle(peak)}, nil
}

func middle[T cmp.Ordered](figures []T) T {
	slices.Sort(figures)
	return figures[len(figures)/2]
}

func reportSpeedUp(measure string, target float64, peer, ours cost) {
	report(measure, "at least", target, peer.cpu.Seconds()/ours.cpu.Seconds(), fmt.Sprintf("perf %s; fleetprof %s", peer, ours))
}

package main

import (
	"errors"
	"fmt"
	"io"
	"os"
	"os/exec"
	"path/filepath"
	"strconv"
	"strings"

	"github.com/fleetprof/fleetprof/bench/internal/rig"
)

const (
	leastSamples = 100_000
	// leastAgreement leaves room for the functions of which perf picks another alias.
	leastAgreement = 0.9
)

func (b *bench) compareWithPerf(w *workload) error {
	if err := b.checkAnswers(w); err != nil {
		return err
	}
	plain, err := b.median(func() (cost, error) { return b.measure("perf", "script", "-i", w.capture, "--no-inline") })
	if err != nil {
		return err
	}
	warm, err := b.median(func() (cost, error) { return b.measure(b.program, "stacks", w.capture) })
	if err != nil {
		return err
	}
	reportSpeedUp("stacks, warm index / perf script --no-inline", 15, plain, warm)

	whole, err := b.median(func() (cost, error) { return b.measureRun(w.capture, w.samples) })
	if err != nil {
		return err
	}
	reportSpeedUp("run, warm index / perf script --no-inline", 6, plain, whole)
	if err := b.compareWorker(w, plain); err != nil {
		return err
	}
	if err := b.compareSizes(w, whole); err != nil {
		return err
	}
	return b.compareCold(w)
}

func (b *bench) compareCold(w *workload) error {
	// For each address of a stripped binary, perf's addr2line searches all its symbols, which can take many minutes.
	const patience, timedOut = "60", 124
	inlined, err := b.measure("timeout", patience, "perf", "script", "-i", w.capture, "--inline")
	if exit := (*exec.ExitError)(nil); errors.As(err, &exit) && exit.ExitCode() == timedOut {
		fmt.Printf("perf script --inline was stopped after %s s, so the next ratio is a lower bound\n", patience)
	} else if err != nil {
		return err
	}
	cold, err := b.median(func() (cost, error) {
		cache := filepath.Join(b.scratch, "cold")
		defer os.RemoveAll(cache)
		return b.measure(b.program, "stacks", w.capture, "--cache", cache)
	})
	if err == nil {
		reportSpeedUp("stacks, cold index / perf script --inline", 5, inlined, cold)
	}
	return err
}

// checkAnswers holds our samples and their functions against perf's. It also warms the index.
func (b *bench) checkAnswers(w *workload) error {
	theirs, err := rig.Output(b.ctx, "", "perf", "script", "-i", w.capture, "--hide-call-graph", "--no-demangle", "-F", "ip,sym")
	if err != nil {
		return err
	}
	ours, err := rig.Output(b.ctx, "", b.program, "stacks", w.capture, "--no-inline", "--no-demangle")
	if err != nil {
		return err
	}
	leaves := map[string]int64{}
	for line := range strings.Lines(theirs) {
		_, function, _ := strings.Cut(strings.TrimSpace(line), " ")
		leaves[plainName(function)]++
		w.samples++
	}
	var total, agreed int64
	for line := range strings.Lines(ours) {
		cut := strings.LastIndexByte(line, ' ')
		count, _ := strconv.ParseInt(strings.TrimSpace(line[cut:]), 10, 64)
		leaf := plainName(line[strings.LastIndexByte(line[:cut], ';')+1 : cut])
		same := min(count, leaves[leaf])
		total, agreed, leaves[leaf] = total+count, agreed+same, leaves[leaf]-same
	}
	agreement := float64(agreed) / float64(total)
	fmt.Printf("\n%s: %d samples; the sampled function is the same as perf's for %.1f%%\n", w.name, total, 100*agreement)
	if total != w.samples || total < leastSamples || agreement < leastAgreement {
		return fmt.Errorf("perf has %d samples; want the same, at least %d, and %g agreement", w.samples, leastSamples, leastAgreement)
	}
	return nil
}

// plainName drops what the two tools spell differently: a symbol's version, and the mark of a nameless frame.
func plainName(function string) string {
	if strings.HasPrefix(function, "[") {
		return ""
	}
	name, _, _ := strings.Cut(function, "@")
	return name
}

// measureRun checks that the store ends up with the samples, unless that number is 0.
func (b *bench) measureRun(capture string, samples int64) (cost, error) {
	store := filepath.Join(b.scratch, "store")
	defer os.RemoveAll(store)
	c, err := b.measure(b.program, "run", capture, "--store", store)
	if err != nil || samples == 0 {
		return c, err
	}
	_, err = b.checkStore(store, samples)
	return c, err
}

func (b *bench) checkStore(store string, samples int64) (rig.Contents, error) {
	contents, err := rig.Read(b.ctx, store)
	if err == nil && contents.Samples != samples {
		err = fmt.Errorf("the store has %d samples, want %d", contents.Samples, samples)
	}
	return contents, err
}

// compareSizes sets a run on the whole capture against one on its first tenth.
func (b *bench) compareSizes(w *workload, whole cost) error {
	tenth := filepath.Join(b.scratch, "tenth.data")
	defer os.Remove(tenth)
	if err := copyTenth(w.capture, tenth); err != nil {
		return err
	}
	small, err := b.median(func() (cost, error) { return b.measureRun(tenth, 0) })
	if err == nil {
		report("run, CPU for ten times the input", "at most", 11, whole.cpu.Seconds()/small.cpu.Seconds(), fmt.Sprintf("a tenth %s; all %s", small, whole))
	}
	return err
}

func copyTenth(from, to string) error {
	source, err := os.Open(from)
	if err != nil {
		return err
	}
	defer source.Close()
	info, err := source.Stat()
	if err != nil {
		return err
	}
	target, err := os.Create(to)
	if err != nil {
		return err
	}
	_, err = io.CopyN(target, source, info.Size()/10)
	return errors.Join(err, target.Close())
}

package main

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"

	"github.com/fleetprof/fleetprof/internal/autofdo/clones"
	"github.com/fleetprof/fleetprof/sinks/afdo"
)

// compareCreators times afdo create beside create_gcov, on one capture with branch stacks.
func (b *bench) compareCreators(p program) error {
	// Debian's create_gcov reads nothing later than DWARF 4, and misplaces code that is not at the start of the file.
	if err := b.runAll(p.compile("traced", "-gdwarf-4", "-no-pie", "-Wl,--build-id,-z,noseparate-code")); err != nil {
		return err
	}
	if err := b.simulateBranchStacks("branches.data", "traced", p.count); err != nil {
		return err
	}
	var ours, theirs usage
	for i := range 3 {
		if err := os.RemoveAll(filepath.Join(b.dir, "cache")); err != nil {
			return err
		}
		our, ourErr := b.run(b.fleetprof, "afdo", "create", "branches.data", "--binary", "traced", "-o", "ours.afdo")
		their, theirErr := b.run("create_gcov", "--profile=branches.data", "--binary=traced", "--gcov=theirs.afdo", "--gcov_version=2")
		if err := errors.Join(ourErr, theirErr); err != nil {
			return err
		}
		if i == 0 || our.cpu < ours.cpu {
			ours = our
		}
		if i == 0 || their.cpu < theirs.cpu {
			theirs = their
		}
	}
	fmt.Printf("afdo create from %d branch stacks, cold index: %.2f s of CPU in %d MiB; create_gcov: %.2f s in %d MiB; %.1f times as fast\n",
		simulatedSamples, ours.cpu.Seconds(), ours.peakMiB, theirs.cpu.Seconds(), theirs.peakMiB, theirs.cpu.Seconds()/ours.cpu.Seconds())
	return b.compareHeads("ours.afdo", "theirs.afdo")
}

// compareHeads checks that both saw the same calls. Line counts may differ, since Debian's tool predates GCC 16's discriminators.
func (b *bench) compareHeads(ours, theirs string) error {
	var heads [2]map[string]float64
	for i, name := range []string{ours, theirs} {
		data, err := os.ReadFile(filepath.Join(b.dir, name))
		if err != nil {
			return err
		}
		profile, _, err := afdo.Parse(data)
		if err != nil {
			return fmt.Errorf("%s: %w", name, err)
		}
		heads[i] = map[string]float64{}
		for symbol, function := range profile.Functions {
			heads[i][clones.SourceName(symbol.Name)] += float64(function.Head)
		}
	}
	var common, total float64
	for name, head := range heads[1] {
		common, total = common+min(head, heads[0][name]), total+max(head, heads[0][name])
	}
	fmt.Printf("  the head counts of its %d functions agree with ours to %.1f%%\n", len(heads[1]), 100*common/total)
	if !(common >= 0.9*total && total > 0) {
		return errors.New("the two profiles disagree")
	}
	return nil
}

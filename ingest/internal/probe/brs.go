package probe

import (
	"cmp"
	"fmt"
	"os"
	"slices"
	"strings"

	"golang.org/x/sys/unix"
)

// AMD's Branch Sampling (Zen 3) works only on the event of retired taken branches, and only
// with a fixed period above its depth: see amd_brs_hw_config in the kernel's arch/x86/events/amd/brs.c.
const (
	brsEvent = 0xc4
	brsDepth = 16
	// brsPeriod gives a few tens of samples a second on a busy CPU. A prime keeps them out of step with loops.
	brsPeriod = 20_000_003
)

// hasBRS reports whether the kernel takes branch stacks from BRS. It lists the event only then.
func hasBRS(pmus string) bool {
	_, err := os.Stat(pmus + "/cpu/events/branch-brs")
	return err == nil
}

func (s *spec) isBRS() bool { return s.attr.Type == unix.PERF_TYPE_RAW && s.attr.Config == brsEvent }

// withBRS puts branch stacks on BRS's event, which it adds if need be. The other events go without.
func withBRS(specs []*spec, period uint64) ([]*spec, error) {
	if period != 0 && period <= brsDepth {
		return nil, fmt.Errorf("--branches on this AMD processor (BRS) takes a --period above %d, such as %d", brsDepth, brsPeriod)
	}
	if !slices.ContainsFunc(specs, (*spec).isBRS) {
		specs = append(specs, &spec{name: "branch-brs", attr: unix.PerfEventAttr{Type: unix.PERF_TYPE_RAW, Config: brsEvent}})
	}
	s := specs[slices.IndexFunc(specs, (*spec).isBRS)]
	if strings.Contains(s.modifiers, "p") {
		return nil, fmt.Errorf("--event %s: AMD's BRS cannot be precise; leave out the modifier p", s.name)
	}
	s.attr.Sample = cmp.Or(period, brsPeriod)
	s.addBranches()
	return specs, nil
}

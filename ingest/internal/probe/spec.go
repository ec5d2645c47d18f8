package probe

import (
	"cmp"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"runtime"
	"slices"
	"strconv"
	"strings"

	"golang.org/x/sys/unix"

	"github.com/fleetprof/fleetprof/ingest/internal/perfevent"
	"github.com/fleetprof/fleetprof/ingest/internal/procfs"
	"github.com/fleetprof/fleetprof/internal/machine"
	"github.com/fleetprof/fleetprof/schemas/batch"
)

const pmuFolder = "/sys/bus/event_source/devices"

// userRegisters returns the mask of the general registers, by the kernel's architecture.
func userRegisters(kernel batch.Arch) uint64 {
	if arch := machine.Of(kernel); arch != nil {
		return arch.SampledSlots
	}
	return 0
}

// kernelArch may be wider than our own.
func kernelArch() batch.Arch {
	var system unix.Utsname
	_ = unix.Uname(&system) // It fails only for a bad pointer.
	uname := unix.ByteSliceToString(system.Machine[:])
	switch own := machine.Find(func(arch *machine.Arch) bool { return arch.GoArch == runtime.GOARCH }); {
	case own == nil || own.SampledSlots == 0:
		return batch.Arch_ARCH_UNKNOWN
	case own == &machine.ARM && (uname == "aarch64" || uname == "armv8l"):
		return batch.Arch_ARCH_ARM64
	default:
		return batch.Arch(own.ID)
	}
}

// spec is one event that was asked for.
type spec struct {
	name, modifiers string
	attr            unix.PerfEventAttr
	event           perfevent.Event
	// refusals holds why each CPU that lacks the event turned it down.
	refusals map[int]error
}

func (s *spec) isHardware() bool { return s.attr.Type != unix.PERF_TYPE_SOFTWARE }

// describe tells the decoder how the event was opened in the end.
func (s *spec) describe(a unix.PerfEventAttr) {
	s.event.Attr = perfevent.Attr{
		Type: a.Type, Config: a.Config, Period: a.Sample, SampleType: a.Sample_type,
		Flags: a.Bits, BranchType: a.Branch_sample_type, RegsUser: a.Sample_regs_user,
	}
	if a.Bits&unix.PerfBitExcludeKernel != 0 && !strings.Contains(s.modifiers, "u") {
		s.modifiers = "u" + s.modifiers
	}
	if s.event.Name = s.name; s.modifiers != "" && !strings.HasSuffix(s.name, "/") {
		s.event.Name += ":"
	}
	s.event.Name += s.modifiers
}

// parseSpecs returns CPU time, and then the other events.
func parseSpecs(c Config, pmus string) ([]*spec, error) {
	if limit, err := strconv.Atoi(procfs.Sysctl("perf_event_max_sample_rate")); err == nil && c.Frequency > limit {
		return nil, fmt.Errorf("--frequency %d is over the sysctl kernel.perf_event_max_sample_rate, which is %d; lower the one or raise the other", c.Frequency, limit)
	}
	specs := []*spec{{name: "cpu-clock", attr: unix.PerfEventAttr{
		Type: unix.PERF_TYPE_SOFTWARE, Config: unix.PERF_COUNT_SW_CPU_CLOCK, Sample: uint64(1e9 / c.Frequency), Bits: unix.PerfBitExcludeIdle,
	}}}
	others, err := parseEvents(c.Events, pmus)
	if err != nil {
		return nil, err
	}
	specs = append(specs, others...)
	switch {
	case c.Branches && hasBRS(pmus):
		if specs, err = withBRS(specs, c.Period); err != nil {
			return nil, err
		}
	case c.Branches:
		if !slices.ContainsFunc(specs, (*spec).isHardware) {
			specs = append(specs, &spec{name: "cycles", attr: unix.PerfEventAttr{Type: unix.PERF_TYPE_HARDWARE}})
		}
		for _, s := range specs {
			if s.isHardware() {
				s.addBranches()
			}
		}
	}
	for _, s := range specs[1:] {
		s.refusals = map[int]error{}
		if s.attr.Sample = cmp.Or(s.attr.Sample, c.Period); s.attr.Sample == 0 {
			s.attr.Sample = uint64(c.Frequency)
			s.attr.Sample_type |= unix.PERF_SAMPLE_PERIOD
			s.attr.Bits |= unix.PerfBitFreq
		}
	}
	return specs, nil
}

func (s *spec) addBranches() {
	s.attr.Sample_type |= unix.PERF_SAMPLE_BRANCH_STACK
	s.attr.Branch_sample_type = unix.PERF_SAMPLE_BRANCH_ANY | unix.PERF_SAMPLE_BRANCH_USER
}

// CheckEvents reports an event that cannot be understood.
func CheckEvents(events []string) error {
	_, err := parseEvents(events, pmuFolder)
	return err
}

// parseEvents leaves out CPU time, and what is named twice.
func parseEvents(events []string, pmus string) (specs []*spec, err error) {
	for _, text := range splitEvents(strings.Join(events, ",")) {
		if slices.Contains([]string{"", "cpu", "cpu-clock", "task-clock"}, strings.ToLower(text)) {
			continue
		}
		s, err := parseSpec(text, pmus)
		if err != nil {
			return nil, fmt.Errorf("--event %.100q: %w", text, err)
		}
		if !slices.ContainsFunc(specs, func(other *spec) bool { return other.attr == s.attr }) {
			specs = append(specs, s)
		}
	}
	return specs, nil
}

// splitEvents cuts a list at the commas that are not among a PMU's terms.
func splitEvents(list string) (events []string) {
	for part := range strings.SplitSeq(list, ",") {
		if last := len(events) - 1; last >= 0 && strings.Count(events[last], "/") == 1 {
			events[last] += "," + strings.TrimSpace(part)
		} else {
			events = append(events, strings.TrimSpace(part))
		}
	}
	return events
}

var aliases = map[string]string{"cpu-cycles": "cycles", "branch-instructions": "branches", "faults": "page-faults", "cs": "context-switches", "migrations": "cpu-migrations"}

// parseSpec reads an event as perf spells it: a generic name, rHEX or PMU/TERMS/, and then modifiers.
func parseSpec(text, pmus string) (*spec, error) {
	s := new(spec)
	s.name, s.modifiers, _ = strings.Cut(text, ":")
	if parts := strings.Split(text, "/"); len(parts) == 3 {
		s.name, s.modifiers = parts[0]+"/"+parts[1]+"/", strings.TrimPrefix(parts[2], ":")
		if err := s.readPMU(filepath.Join(pmus, parts[0]), parts[1]); err != nil {
			return nil, err
		}
	} else if err := s.readName(); err != nil {
		return nil, err
	}
	if s.attr.Type == unix.PERF_TYPE_SOFTWARE && s.attr.Config <= unix.PERF_COUNT_SW_TASK_CLOCK {
		return nil, errors.New("CPU time is always sampled, in the kernel too where that is allowed; leave this out")
	}
	precision := strings.Count(s.modifiers, "p")
	if strings.Trim(s.modifiers, "ukp") != "" || precision > 3 {
		return nil, fmt.Errorf("the modifiers are u, k and up to three p, not %.20q", s.modifiers)
	}
	s.attr.Bits |= uint64(precision) * unix.PerfBitPreciseIPBit1
	switch user, kernel := strings.Contains(s.modifiers, "u"), strings.Contains(s.modifiers, "k"); {
	case user && !kernel:
		s.attr.Bits |= unix.PerfBitExcludeKernel | unix.PerfBitExcludeHv
	case kernel && !user:
		s.attr.Bits |= unix.PerfBitExcludeUser
	}
	return s, nil
}

func (s *spec) readName() error {
	lower := strings.ToLower(s.name)
	var known bool
	if s.attr.Type, s.attr.Config, known = perfevent.Generic(cmp.Or(aliases[lower], lower)); known {
		// However it was typed, the fleet has one name for it.
		s.name, _ = (&perfevent.Event{Attr: perfevent.Attr{Type: s.attr.Type, Config: s.attr.Config}}).Split()
		return nil
	}
	digits, raw := strings.CutPrefix(lower, "r")
	config, err := strconv.ParseUint(digits, 16, 64)
	if !raw || err != nil {
		return fmt.Errorf("no such event; write a name such as cycles, instructions, cache-misses or page-faults, a raw code such as r20c4, or PMU/TERMS/ for a PMU in %s", pmuFolder)
	}
	s.name, s.attr.Type, s.attr.Config = lower, unix.PERF_TYPE_RAW, config
	return nil
}

// readPMU applies terms such as "event=0xc4,umask=0x20", or the name of an event that the PMU lists.
func (s *spec) readPMU(folder, terms string) error {
	kind, err := strconv.ParseUint(procfs.Line(folder+"/type"), 10, 32)
	if err != nil {
		return fmt.Errorf("this host has no such PMU; %s lists those that it has", filepath.Dir(folder))
	}
	s.attr.Type = uint32(kind)
	for term := range strings.SplitSeq(terms, ",") {
		for part := range strings.SplitSeq(cmp.Or(procfs.Line(folder+"/events/"+term), term), ",") {
			if err := s.setTerm(folder, part); err != nil {
				return err
			}
		}
	}
	return nil
}

// setTerm spreads a value over the bits that the PMU's format gives it, such as "config:0-7,32-35".
func (s *spec) setTerm(folder, term string) error {
	name, text, _ := strings.Cut(strings.TrimSpace(term), "=")
	word, ranges, _ := strings.Cut(cmp.Or(procfs.Line(folder+"/format/"+name), name+":0-63"), ":")
	field := map[string]*uint64{"config": &s.attr.Config, "config1": &s.attr.Ext1, "config2": &s.attr.Ext2}[word]
	places, err := parseRanges(ranges)
	if field == nil || err != nil {
		return fmt.Errorf("%.50q is in neither %s/events nor %[2]s/format", name, folder)
	}
	value, err := strconv.ParseUint(cmp.Or(text, "1"), 0, 64)
	if err != nil || value>>len(places) != 0 {
		return fmt.Errorf("%s takes a number of %d bits, not %.50q", name, len(places), text)
	}
	for i, place := range places {
		*field = *field&^(1<<place) | value>>i&1<<place
	}
	return nil
}

// hasPMU reports whether the kernel drives the processor's counters.
func hasPMU() bool {
	_, err := os.Stat(pmuFolder + "/cpu")
	listed, _ := filepath.Glob(pmuFolder + "/*/cpus")
	return err == nil || len(listed) > 0
}

package perfevent

import (
	"fmt"
	"slices"
	"strings"
)

var (
	hardwareNames = []string{
		"cycles", "instructions", "cache-references", "cache-misses", "branches", "branch-misses",
		"bus-cycles", "stalled-cycles-frontend", "stalled-cycles-backend", "ref-cycles",
	}
	softwareNames = []string{
		"cpu-clock", "task-clock", "page-faults", "context-switches", "cpu-migrations", "minor-faults",
		"major-faults", "alignment-faults", "emulation-faults", "dummy", "bpf-output", "cgroup-switches",
	}
	cacheNames      = []string{"L1-dcache", "L1-icache", "LLC", "dTLB", "iTLB", "branch", "node"}
	cacheOperations = [][2]string{{"loads", "load-misses"}, {"stores", "store-misses"}, {"prefetches", "prefetch-misses"}}
)

// Split returns the event's name apart from its modifiers: "cycles" and "up" for "cycles:up".
func (e *Event) Split() (name, modifiers string) {
	name = e.Name
	if name == "" {
		return e.genericName(), ""
	}
	colon, slash := strings.LastIndexByte(name, ':'), strings.LastIndexByte(name, '/')
	switch {
	case slash > 0 && areModifiers(name[slash+1:]): // cpu/cycles/u
		return name[:slash+1], name[slash+1:]
	case colon > 0 && colon < slash && slash == len(name)-1 && areModifiers(name[colon+1:slash]): // cpu/cycles:u/
		return name[:colon] + "/", name[colon+1 : slash]
	case e.Type == TypeTracepoint && strings.Count(name, ":") == 1:
		return name, ""
	case colon > 0 && areModifiers(name[colon+1:]):
		return name[:colon], name[colon+1:]
	}
	return name, ""
}

func areModifiers(s string) bool { return s != "" && strings.Trim(s, "ukhIGHpPSDWebRX") == "" }

// Generic returns the type and config of an event that has the same name on every processor.
func Generic(name string) (kind uint32, config uint64, ok bool) {
	if i := slices.Index(hardwareNames, name); i >= 0 {
		return TypeHardware, uint64(i), true
	}
	if i := slices.Index(softwareNames, name); i >= 0 {
		return TypeSoftware, uint64(i), true
	}
	for cache, prefix := range cacheNames {
		for operation, results := range cacheOperations {
			for result, suffix := range results {
				if strings.EqualFold(name, prefix+"-"+suffix) {
					return TypeCache, uint64(cache | operation<<8 | result<<16), true
				}
			}
		}
	}
	return 0, 0, false
}

// genericName names an event of a capture that stores no names.
func (a *Attr) genericName() string {
	config := uint32(a.Config) // On hybrid processors the upper half is the PMU.
	cache, operation, result := config&0xff, config>>8&0xff, config>>16
	switch {
	case a.Type == TypeHardware && config < uint32(len(hardwareNames)):
		return hardwareNames[config]
	case a.Type == TypeSoftware && config < uint32(len(softwareNames)):
		return softwareNames[config]
	case a.Type == TypeCache && int(cache) < len(cacheNames) && int(operation) < len(cacheOperations) && result < 2:
		return cacheNames[cache] + "-" + cacheOperations[operation][result]
	case a.Type == TypeRaw:
		return fmt.Sprintf("r%x", a.Config)
	case a.Type == TypeTracepoint:
		return fmt.Sprintf("tracepoint-%d", a.Config)
	}
	return fmt.Sprintf("pmu%d-%#x", a.Type, a.Config)
}

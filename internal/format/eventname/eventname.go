// Package eventname owns the names of hardware events that perf spells with their PMU, such as cpu_core/cycles/.
//
// Such an event is stored under its plain name, with the PMU as a label. Older stores hold it under perf's spelling.
package eventname

import (
	"cmp"
	"regexp"
	"strings"
)

// BranchTrace is the event of a decoded trace, whose counts are of executed ranges.
const BranchTrace = "branch-trace"

// PMULabel is the label that holds the PMU.
const PMULabel = "pmu"

const (
	// corePMUs matches those of processor cores. The cycles of a memory controller are another thing.
	corePMUs = `cpu|cpu_[a-z]+|armv[789]_\w+|apple_\w+`
	// settings matches the terms that say how to sample, and not what.
	settings = `(?:,(?:period|freq|call-graph|stack-size|max-stack|branch_type|time)=[^,/]*)*`
)

var (
	qualified = regexp.MustCompile(`^(` + corePMUs + `)/([\w.-]+)` + settings + `/$`)
	aliases   = map[string]string{"cpu-cycles": "cycles", "cpu_cycles": "cycles", "branch-instructions": "branches"}
)

// Split returns "cycles" and "cpu_core" for "cpu_core/cycles/". Any other name comes back whole, with no PMU.
// So does one with terms such as event=0xc4, whose meaning depends on the PMU.
func Split(name string) (event, pmu string) {
	if !strings.HasSuffix(name, "/") {
		return name, ""
	}
	parts := qualified.FindStringSubmatch(name)
	if parts == nil {
		return name, ""
	}
	return cmp.Or(aliases[parts[2]], parts[2]), parts[1]
}

// Spellings returns a pattern for a plain name, and for all that [Split] turns into it and a PMU. An empty pmu stands for any.
func Spellings(event, pmu string) string {
	plain := regexp.QuoteMeta(event)
	names := []string{plain}
	for alias, meaning := range aliases {
		if meaning == event {
			names = append(names, alias)
		}
	}
	return plain + `|(?:` + cmp.Or(regexp.QuoteMeta(pmu), corePMUs) + `)/(?:` + strings.Join(names, "|") + `)` + settings + `/`
}

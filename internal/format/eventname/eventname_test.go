package eventname

import (
	"regexp"
	"testing"
)

func FuzzSplit(f *testing.F) {
	for name, want := range map[string][2]string{
		"cpu_core/cycles/":                     {"cycles", "cpu_core"},
		"cpu_atom/cpu-cycles/":                 {"cycles", "cpu_atom"},
		"cpu/cycles,period=1000/":              {"cycles", "cpu"},
		"armv8_cortex_a53/cpu_cycles/":         {"cycles", "armv8_cortex_a53"},
		"cpu_core/br_inst_retired.near_taken/": {"br_inst_retired.near_taken", "cpu_core"},
		"cpu/event=0xc4/":                      {"cpu/event=0xc4/", ""},
		"cpu/cycles,cmask=2/":                  {"cpu/cycles,cmask=2/", ""},
		"arm_dsu_0/cycles/":                    {"arm_dsu_0/cycles/", ""},
		"cycles":                               {"cycles", ""},
	} {
		if event, pmu := Split(name); [2]string{event, pmu} != want {
			f.Errorf("%s gives %q and %q, want %q", name, event, pmu, want)
		}
		f.Add(name)
	}
	f.Fuzz(func(t *testing.T, name string) {
		event, pmu := Split(name)
		if pmu == "" {
			return
		}
		for _, pattern := range []string{Spellings(event, pmu), Spellings(event, "")} {
			if !regexp.MustCompile("^(?:" + pattern + ")$").MatchString(name) {
				t.Errorf("%q is not among %s", name, pattern)
			}
		}
	})
}

package unwind

import (
	"path/filepath"
	"reflect"
	"testing"

	"github.com/google/go-cmp/cmp"

	"github.com/fleetprof/fleetprof/internal/testkit/testenv"
)

func tablesOf(samples []sample) map[Mapping]*Table {
	tables := map[Mapping]*Table{}
	for _, s := range samples {
		for _, m := range s.space.Mappings {
			if m.Table != nil {
				tables[Mapping{Start: m.Start, Limit: m.Limit}] = m.Table
			}
		}
	}
	return tables
}

func explainAll(samples []sample) (walks [][]Step, stops []Stop) {
	r := runner{Walker: NewWalker()}
	for _, s := range samples {
		r.decode(s)
		steps, stop := r.Explain(s.space, &r.state)
		walks, stops = append(walks, steps), append(stops, stop)
	}
	return walks, stops
}

func TestLoadedRulesWalkAlikeAndCompileNothing(t *testing.T) {
	for _, arch := range []string{"armv7", "arm64", "x86-64"} {
		folder := testenv.Root("examples", "fleet", arch)
		first, later := samplesOf(t, filepath.Join(folder, "perf.data.zst"), folder), samplesOf(t, filepath.Join(folder, "perf.data.zst"), folder)
		wantWalks, wantStops := explainAll(first)
		loaded, laterTables := 0, tablesOf(later)
		for place, table := range tablesOf(first) {
			if rules := table.SaveRules(); rules != nil {
				must(0, laterTables[place].LoadRules(rules))
				loaded++
			}
			if table.SaveRules() != nil {
				t.Errorf("%s: the same rules are saved twice", arch)
			}
		}
		walks, stops := explainAll(later)
		if diff := cmp.Diff(wantWalks, walks) + cmp.Diff(wantStops, stops); diff != "" || loaded == 0 {
			t.Errorf("%s, with %d tables loaded (-compiled +loaded):\n%s", arch, loaded, diff)
		}
		for _, table := range laterTables {
			if table.SaveRules() != nil {
				t.Errorf("%s: a table has compiled rules that it was given", arch)
			}
		}
	}
}

func TestEveryFactOfASiteIsSaved(t *testing.T) {
	var s site
	distinct := map[*bool]bool{}
	for _, fact := range s.facts() {
		distinct[fact] = true
	}
	if flags := reflect.TypeOf(s).NumField() - 1; len(distinct) != flags {
		t.Errorf("a site has %d flags, and %d are saved", flags, len(distinct))
	}
}

func TestRulesOfADamagedFileAreNotSaved(t *testing.T) {
	file := example(x86)
	table := must(Compile(Files{Binary: file, Debug: file[:100]}))
	if table.site(positionOf(0x1100, true)); len(table.Problems()) == 0 || table.SaveRules() != nil {
		t.Errorf("rules are saved, or there are no problems: %v", table.Problems())
	}
}

func FuzzLoadRules(f *testing.F) {
	file := example(x86)
	table := must(Compile(Files{Binary: file}))
	table.site(positionOf(0x1100, true))
	f.Add(table.SaveRules())
	f.Fuzz(func(t *testing.T, data []byte) {
		if table := must(Compile(Files{Binary: file})); table.LoadRules(data) != nil && len(table.sites.Keys) > 0 {
			t.Error("rules were taken from data that was refused")
		}
	})
}

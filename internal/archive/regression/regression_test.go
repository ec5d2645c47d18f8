package regression

import (
	"errors"
	"fmt"
	"math"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/fleetprof/fleetprof/aggregate"
	"github.com/fleetprof/fleetprof/internal/archive"
	"github.com/fleetprof/fleetprof/internal/store"
	"github.com/fleetprof/fleetprof/internal/testkit/rows"
	"github.com/fleetprof/fleetprof/internal/testkit/simfleet"
	"github.com/fleetprof/fleetprof/schemas/batch"
)

const day = 24 * time.Hour

type profile map[string]int64

func usual() profile {
	return profile{"main parse lex": 2000, "main parse": 1000, "main send crc": 1500, "main send copy": 2500, "main store": 3000}
}

func (p profile) with(changes profile) profile {
	for stack, samples := range changes {
		p[stack] = samples
	}
	return p
}

func (p profile) rows(at time.Duration, series *aggregate.Series) (all []aggregate.Row) {
	for stack, samples := range p {
		if samples > 0 {
			all = append(all, aggregate.Row{
				Time: rows.Start.Add(at).UnixMicro(), Series: series, Stack: rows.Stack(stack), Unwind: aggregate.Complete,
				Counts: aggregate.Counts{Samples: samples, Value: samples * 1e6},
			})
		}
	}
	return all
}

func storeOf(t *testing.T, all []aggregate.Row) *Search {
	t.Helper()
	bucket := store.Folder(t.TempDir())
	rows.Commit(t, bucket, "a", all)
	return &Search{Bucket: bucket, Request: archive.Request{Table: archive.Samples}, MaxBytes: 256 << 20}
}

func wantFunctions(t *testing.T, search *Search, want ...string) *Report {
	t.Helper()
	report, err := search.Run(t.Context())
	if err != nil {
		t.Fatal(err)
	}
	if !slices.EqualFunc(report.Findings, want, func(f Finding, name string) bool { return f.Function == name }) {
		t.Fatalf("want %q, got %+v", want, report.Findings)
	}
	return report
}

// overDays has three hosts send every half hour. From stepAt on, those that are listed send the changed profile.
func overDays(days, stepAt time.Duration, changed profile, hosts ...string) (all []aggregate.Row) {
	for at := time.Duration(0); at < days*day; at += 30 * time.Minute {
		for _, host := range []string{"h1", "h2", "h3"} {
			p := usual()
			if at >= stepAt && slices.Contains(hosts, host) {
				p = changed
			}
			all = append(all, p.rows(at, rows.CPU("api", host))...)
		}
	}
	return all
}

func TestWhichFunctionIsBlamed(t *testing.T) {
	for name, c := range map[string]struct {
		changes profile
		want    []string
	}{
		"a leaf":             {profile{"main send crc": 2100}, []string{"crc"}},
		"a caller's own":     {profile{"main parse": 1700}, []string{"parse"}},
		"more calls":         {profile{"main send crc": 2100, "main send copy": 3500}, []string{"send"}},
		"new work":           {profile{"main store log": 700}, []string{"log"}},
		"renamed":            {profile{"main send crc": 0, "main send crc2": 1500}, nil},
		"renamed and slower": {profile{"main send crc": 0, "main send crc2": 2300}, []string{"crc2"}},
		"inlined":            {profile{"main parse lex": 0, "main parse": 3000}, nil},
		"split off":          {profile{"main store": 1000, "main store flush": 2000}, nil},
		"another is cheaper": {profile{"main store": 1000}, nil},
	} {
		t.Run(name+" between builds", func(t *testing.T) {
			search := storeOf(t, slices.Concat(usual().rows(0, rows.CPU("api", "ci", "release", "9")), usual().with(c.changes).rows(0, rows.CPU("api", "ci", "release", "10"))))
			search.By = "release"
			wantFunctions(t, search, c.want...)
		})
		t.Run(name+" over time", func(t *testing.T) {
			wantFunctions(t, storeOf(t, overDays(1, 14*time.Hour, usual().with(c.changes), "h1", "h2", "h3")), c.want...)
		})
	}
}

func TestStepInWeeksIsDatedCloselyAndNamesItsHost(t *testing.T) {
	const stepAt = 9*day + 14*time.Hour + 30*time.Minute
	found := wantFunctions(t, storeOf(t, overDays(14, stepAt, usual().with(profile{"main send crc": 2100}), "h2")), "crc").Findings[0]
	if !found.At.Equal(rows.Start.Add(stepAt)) || !slices.Equal(found.Hosts, []string{"h2"}) || math.Abs(found.Before-15) > 0.1 || math.Abs(found.After-16.67) > 0.1 {
		t.Errorf("got %+v", found)
	}
}

func TestCanaryIsJudgedAgainstTheDifferencesBetweenHosts(t *testing.T) {
	canary := func(crc int64) *Search {
		all := usual().with(profile{"main send crc": crc}).rows(0, rows.CPU("api", "c", "track", "canary"))
		for host := range int64(8) {
			all = append(all, usual().with(profile{"main send crc": 1150 + 100*host}).rows(0, rows.CPU("api", fmt.Sprint(host), "track", "stable"))...)
		}
		search := storeOf(t, all)
		search.By = "track"
		return search
	}
	wantFunctions(t, canary(1900))
	search := canary(3500)
	if found := wantFunctions(t, search, "crc").Findings[0]; found.Base != "stable" || !slices.Equal(found.Hosts, []string{"c"}) {
		t.Errorf("got %+v", found)
	}
	search.Base = "canary"
	wantFunctions(t, search)
	search.By = "trak"
	if _, err := search.Run(t.Context()); !errors.Is(err, ErrNothingToCompare) {
		t.Errorf("a misspelt label gave %v", err)
	}
}

func TestSimulatedDayThroughAStore(t *testing.T) {
	var all []aggregate.Row
	var culprit *simfleet.Service
	for i := range uint64(8) {
		options := simfleet.Options{Seed: 900 + i, Rate: 20000, Days: 1}
		if i == 7 {
			options.Step = 0.0015
		}
		culprit = simfleet.Simulate(options)
		all = append(all, culprit.Rows(fmt.Sprint("service", i), rows.Start)...)
	}
	search := storeOf(t, all)
	if found := wantFunctions(t, search, culprit.Culprit).Findings[0]; found.Service != "service7" || found.At.Sub(culprit.At).Abs() > time.Hour {
		t.Errorf("want a step at %s, got %+v", culprit.At, found)
	}
}

func TestHostsArePooledToFitInMemory(t *testing.T) {
	search := storeOf(t, overDays(1, 14*time.Hour, usual().with(profile{"main send crc": 2100}), "h1", "h2", "h3"))
	search.MaxBytes = 40 << 10
	if report := wantFunctions(t, search, "crc"); !strings.Contains(strings.Join(report.Notes, ""), "pooled") || report.Findings[0].HostCount != 3 {
		t.Errorf("got %+v", report)
	}
	search.MaxBytes = 10 << 10
	if _, err := search.Run(t.Context()); !errors.Is(err, archive.ErrTooManyStacks) {
		t.Errorf("got %v", err)
	}
}

func TestKeptFindingsOutliveTheWindowAndThenExpire(t *testing.T) {
	bucket := storeOf(t, overDays(4, 20*time.Hour, usual().with(profile{"main send crc": 2100}), "h1", "h2", "h3")).Bucket
	for _, c := range []struct {
		days time.Duration
		want int
	}{{2, 1}, {4, 1}, {9, 0}} {
		if err := Refresh(t.Context(), bucket, rows.Start.Add(c.days*day), 64<<20); err != nil {
			t.Fatal(err)
		}
		if kept, err := Load(t.Context(), bucket); err != nil || len(kept.Findings) != c.want {
			t.Fatalf("after %d days: %+v, %v", c.days, kept, err)
		}
	}
	for content, wantError := range map[string]bool{`{"version":1,"regr`: false, `{"version":2}`: true} {
		if err := store.Put(t.Context(), bucket, keptKey, []byte(content)); err != nil {
			t.Fatal(err)
		}
		if err := Refresh(t.Context(), bucket, rows.Start.Add(day), 64<<20); (err != nil) != wantError {
			t.Errorf("over %s: %v", content, err)
		}
	}
}

func TestEachArchitectureIsSearchedApart(t *testing.T) {
	on := func(arch batch.Arch, release string) *aggregate.Series {
		series := rows.CPU("api", arch.Name(), "release", release).Series
		series.Arch = arch
		return aggregate.NewSeries(series)
	}
	onX86 := func(crc int64) profile { return usual().with(profile{"main store": 6000, "main send crc": crc}) }
	builds := slices.Concat(usual().rows(0, on(batch.Arch_ARCH_ARM, "a1")), onX86(1500).rows(time.Minute, on(batch.Arch_ARCH_X86_64, "b1")))
	wantFunctions(t, storeOf(t, builds))

	builds = slices.Concat(builds, usual().rows(2*time.Minute, on(batch.Arch_ARCH_ARM, "a2")), onX86(2300).rows(3*time.Minute, on(batch.Arch_ARCH_X86_64, "b2")))
	if found := wantFunctions(t, storeOf(t, builds), "crc").Findings[0]; found.Arch != "x86-64" || found.Base != "b1" || found.Value != "b2" {
		t.Errorf("got %+v", found)
	}
}

package nightly

import (
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/fleetprof/fleetprof/internal/autofdo/derive"
	"github.com/fleetprof/fleetprof/internal/store"
	"github.com/fleetprof/fleetprof/sinks/afdo"
	"github.com/fleetprof/fleetprof/symbolize"
)

// router has its name on line 2, one branch on lines 6 and 7, and the other on 9 and 10.
const router = `int fast(int), slow(int), more(int), check(int), other(int);
int route(int x)
{
	if (check(x))
	{
		x = fast(x) * 77;
		return check(x) + 1;
	}
	x = slow(x) ^ 99;
	return more(x) + 2;
}
int idle(int x)
{
	return other(x) + 3;
}
`

func withComments(source string) string { return strings.Replace(source, "{\n", "{\n//\n//\n", 1) }

func (f *fleet) profile(key string) *afdo.Profile {
	data, err := store.Read(f.Context(), f.bucket, key)
	f.must(err)
	profile, _, err := afdo.Parse(data)
	f.must(err)
	return profile
}

// wantHotter checks two line offsets of route in the latest profile.
func (f *fleet) wantHotter(hot, cold uint16) {
	f.Helper()
	counts := map[uint16]uint64{}
	for symbol, function := range f.profile(latestApp).Functions {
		for at, position := range function.Positions {
			if symbol.Name == "route" {
				counts[at.Line] = max(counts[at.Line], position.Count)
			}
		}
	}
	if counts[hot] <= 20*counts[cold] {
		f.Errorf("want offset %d far hotter than %d, and got %v", hot, cold, counts)
	}
}

// window publishes the night of a date from the days since another.
func (f *fleet) window(from, date int) *Manifest {
	symbolizer, err := symbolize.New(symbolize.Options{Paths: []string{f.binaries}})
	f.must(err)
	defer symbolizer.Close()
	results, err := Publish(f.Context(), f.bucket, symbolizer, Options{From: day(from), To: day(date + 1), Date: day(date)})
	f.must(err)
	f.want(results[0].Key+results[0].Reason, latestApp)
	manifest, _ := f.read(latestApp)
	return manifest
}

// optimized builds with the latest profile, in the format that the system's GCC reads.
func (f *fleet) optimized(source string) release {
	manifest, _ := f.read(latestApp)
	return f.compile(source, "-g", "-fauto-profile="+f.bucket.Location(manifest.Files[len(manifest.Files)-1].Key), "-fprofile-partial-training")
}

func TestCountsMoveToTheLinesOfTheNewestRelease(t *testing.T) {
	f := newFleet(t)
	old, current := f.compile(router, "-g"), f.compile(withComments(router), "-g")
	f.add(1, samples{release: old, function: "line 9", count: 50000})
	f.add(2, samples{release: current, function: "line 11", count: 10})
	f.want(f.window(1, 2).Fit, &derive.Fit{BuildID: current.buildID, Share: 1, Stale: []derive.StaleFunction{}})
	f.wantHotter(9, 7)

	// Both now fill the whole window, and only the last manifest knows which came first.
	f.add(3, samples{release: old, function: "line 9", count: 50000}, samples{release: current, function: "line 11", count: 10})
	f.want(f.window(3, 3).Fit.BuildID, current.buildID)
}

func TestAStoreSharedWithARareCallDoesNotMakeItHot(t *testing.T) {
	const source = `int rare(void); __attribute__((used)) static unsigned char b[4096];
unsigned route(unsigned s) {
	for (int i = 0; i < 4096; i++) {
		s = s * 1664525 + 1013904223;
		if (s >> 20 == 3)
			b[i] = rare();
		else
			b[i] = s >> 13;
	}
	return s;
}
`
	f := newFleet(t)
	f.add(1, samples{release: f.compile(source, "-g", "-fPIC"), function: "line 4", count: 5000})
	f.window(1, 1)
	f.wantHotter(2, 4)
}

func TestARewrittenFunctionStartsAnew(t *testing.T) {
	f := newFleet(t)
	rewritten := strings.NewReplacer("check(x)", "other(x)", "fast(x)", "more(x)", "slow(x)", "other(x)", "more(x) +", "other(x) +").Replace(router)
	old, current := f.compile(router, "-g"), f.compile(rewritten, "-g")
	f.add(1, samples{release: old, function: "line 9", count: 50000}, samples{release: old, function: "idle", count: 50000})
	f.add(2, samples{release: current, function: "line 6", count: 500}, samples{release: current, function: "idle", count: 500})
	stale := f.window(1, 2).Fit.Stale
	if len(stale) != 1 || stale[0].Name != "route" || stale[0].Reason != derive.Rewritten {
		t.Errorf("got %+v", stale)
	}
	f.wantHotter(4, 7)
	if _, heads := f.read(latestApp); heads["route"] < heads["idle"]/20 {
		t.Errorf("got %v; the new function looks cold beside the one that both releases have", heads)
	}
}

func TestOptimizedBuildsOnlyReviseTheLastProfile(t *testing.T) {
	f := newFleet(t)
	f.add(1, samples{release: f.compile(router, "-g"), function: "line 9", count: 5000})
	f.window(1, 1)
	first := f.profile(latestApp)

	f.add(2, samples{release: f.optimized(router), function: "line 9", count: 7000})
	f.want(f.window(1, 2).Basis, &derive.Basis{Samples: 5000})
	f.want(f.window(2, 2).Basis, &derive.Basis{Previous: true, Samples: 5000})
	f.want(f.profile(latestApp), first)

	edited := f.optimized(withComments(router))
	f.add(3, samples{release: edited, function: "line 11", count: 7000})
	f.want(f.window(3, 3).Basis, &derive.Basis{Previous: true, Samples: 5000})
	f.wantHotter(9, 7)

	// The workload takes the other branch, and reaches a function that never ran.
	f.add(4, samples{release: edited, function: "line 9", count: 5000}, samples{release: edited, function: "idle", count: 2000})
	f.want(f.window(4, 4).Basis.Revised, 2)
	f.wantHotter(7, 9)
	f.add(5, samples{release: edited, function: "line 9", count: 5100}, samples{release: edited, function: "idle", count: 1900})
	f.want(f.window(5, 5).Basis.Revised, 0)

	// A profile that is lost is made anew.
	f.must(os.Truncate(filepath.Join(string(f.bucket), latestApp), 40))
	f.want(f.window(5, 5).Basis, (*derive.Basis)(nil))
}

func TestALibraryIsAlsoPublishedUnderItsSONAME(t *testing.T) {
	f := newFleet(t)
	for i, name := range []string{"libq.so.1.1.0", "libq-1.2.so"} {
		library := f.compile(router+fmt.Sprintf("int version = %d;", i), "-g", "-Wl,-soname,libq.so.1")
		f.add(1, samples{release: library, function: "route", path: "/lib/" + name, count: 1000})
	}
	const folder = "afdo/latest/x86-64/"
	f.want(f.publish(1), []string{folder + "libq-1.2.so.afdo", folder + "libq.so.1.afdo", folder + "libq.so.1.1.0.afdo"})
	manifest, _ := f.read(folder + "libq.so.1.afdo")
	f.want(manifest.Samples, int64(2000))
}

func TestSkippedProgramsAreListedWithTheReason(t *testing.T) {
	f := newFleet(t)
	app := f.build("-g", "parse")
	f.add(1, samples{release: app, function: "parse", count: 7}, samples{release: f.build("-g0", "copy"), function: "copy", path: "/bin/cp", count: 5000})
	f.publish(1)
	skipped, err := listSkipped(t.Context(), f.bucket)
	f.must(err)
	f.want(skipped, []Skipped{
		{"app", "x86-64", 7, Skip{"2030-01-01", "too thin: 7 samples, where any profile needs 200"}},
		{"cp", "x86-64", 5000, Skip{"2030-01-01", derive.ErrNoDWARF.Error()}},
	})
	published, err := List(t.Context(), f.bucket)
	f.must(err)
	f.want(len(published.Profiles), 0)

	f.add(2, samples{release: app, function: "parse", count: 700})
	f.want(f.publish(2), []string{latestApp})
	skipped, err = listSkipped(t.Context(), f.bucket)
	f.must(err)
	f.want(len(skipped), 0)
}

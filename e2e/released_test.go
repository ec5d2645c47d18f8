package e2e

import (
	"fmt"
	"os"
	"path/filepath"
	"regexp"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/fleetprof/fleetprof/internal/archive/regression"
	"github.com/fleetprof/fleetprof/internal/store"
	"github.com/fleetprof/fleetprof/internal/testkit/testenv"
	"github.com/fleetprof/fleetprof/internal/testkit/testfleet"
)

// The build IDs of the example.
const (
	armv7Gateway = "01fb5873cda7fdf199f06fe4587d796f6acedbc4"
	arm64Gateway = "00ac3f3d4f5baf0c4d740edf63f132efc22710e3"
	x86Gateway   = "8f86b929bfb3c4d23a9a2928c15de7e498edfe2a"
)

// release is the fixtures that one release wrote, which must never change. Each store holds the example's ARM captures,
// committed and rolled up, and its x86-64 capture, acknowledged by a serve that was then killed. Each spool holds samples of the example.
type release struct {
	name, store, spool string
	audit              string
	// These count samples.
	committed, queued, spooled int
	// queuedStacks are parts of the folded stacks that the queue gives, by selector.
	queuedStacks map[string][]string
	// tiers are the tables of stacks and of code, the finest first.
	tiers, codeTiers []string
	// hasShop is set if the store has a service's keyed uploads and their regression. hasDamage is set if its arm64 binary is marked as damaged.
	hasShop, hasDamage bool
}

var releases = []release{
	{
		name: "1", store: "store-v1", spool: "spool-release1",
		audit:     "3 acknowledged = 2 counted + 0 parked + 0 rejected + 1 queued",
		committed: 2014, queued: 955, spooled: 546,
		queuedStacks: map[string][]string{`{arch="x86-64", release="1"}`: {";longest_match;match_length "}},
		tiers:        []string{"samples", "daily"}, codeTiers: []string{"code"},
	},
	{
		name: "2", store: "store-release2", spool: "spool-release2",
		audit:     "148 acknowledged = 146 counted + 0 parked + 0 rejected + 2 queued",
		committed: 2014 + 936_000, queued: 955 + 6, spooled: 566,
		queuedStacks: map[string][]string{
			`{arch="x86-64", release="1"}`:                {";longest_match;match_length "},
			`{service="mixed"}`:                           {";outer;inner;", "[vm];Cart.total;Item.price;[vm] 1"},
			`{service="mixed", joined="earlier samples"}`: {"_start;Cart.total;Item.price 1"},
		},
		tiers: []string{"samples", "hourly", "daily"}, codeTiers: []string{"code", "code_hourly"},
		hasShop: true, hasDamage: true,
	},
}

// forEachStore runs a test on a copy of each release's store.
func forEachStore(t *testing.T, test func(t *testing.T, r release, folder string)) {
	t.Parallel()
	for _, r := range releases {
		t.Run(r.name, func(t *testing.T) {
			t.Parallel()
			test(t, r, testenv.Unpack(t, "testdata/"+r.store+".tar.zst"))
		})
	}
}

func glob(t *testing.T, folder, pattern string) []string {
	t.Helper()
	paths, err := filepath.Glob(filepath.Join(folder, pattern))
	testfleet.Must(t, err)
	return paths
}

func touch(t *testing.T, folder, pattern string) {
	t.Helper()
	for _, path := range glob(t, folder, pattern) {
		testfleet.Must(t, os.Chtimes(path, time.Time{}, time.Now()))
	}
}

func TestAReleasedStoreOpensWhole(t *testing.T) {
	forEachStore(t, func(t *testing.T, r release, folder string) {
		touch(t, folder, "_incidents/*/*") // They are shown for a week.
		status := fleetprof(t, "status", "--store", folder).stdout
		wantText(t, status, r.audit)
		wantText(t, fleetprof(t, "symbols", "list", "--store", folder).stdout, armv7Gateway, x86Gateway, "dwarf")
		wantText(t, fleetprof(t, "afdo", "dump", filepath.Join(folder, "afdo/latest/armv7/gateway.afdo")).stdout, "longest_match")
		wantText(t, fleetprof(t, "afdo", "list", "--store", folder).stdout, "afdo/latest/armv7/gateway.afdo")
		wantStored(t, folder, strconv.Itoa(r.committed))
		if r.hasDamage {
			wantText(t, status, "damaged-symbol-file", arm64Gateway)
		}
		if r.hasShop {
			kept, err := regression.Load(t.Context(), store.Folder(folder))
			if testfleet.Must(t, err); len(kept.Findings) != 1 || kept.Findings[0].Service != "shop" || kept.Findings[0].Function != "checksum" {
				t.Errorf("the findings are %+v, want checksum in shop", kept.Findings)
			}
		}
	})
}

func TestAReleasedQueueIsCountedOnce(t *testing.T) {
	forEachStore(t, func(t *testing.T, r release, folder string) {
		serve, url := startServe(t, "--store", folder, "--afdo-at", "off")
		audit(t, "--server", url, "--wait")
		if r.hasShop { // Only a pack of marks knows this upload.
			start, err := strconv.ParseInt(duckdb(t, "SELECT epoch_ms(min(time)) FROM '"+folder+"/samples/**/*.parquet' WHERE service = 'shop'"), 10, 64)
			testfleet.Must(t, err)
			uploadShop(t, url, time.UnixMilli(start), 0)
			audit(t, "--server", url, "--wait")
		}
		serve.stop()
		wantStored(t, folder, strconv.Itoa(r.committed+r.queued))
		for selector, stacks := range r.queuedStacks { // They are named from the stored symbols.
			wantText(t, foldedOf(t, folder, "--select", selector), stacks...)
		}
	})
}

func TestEachReleasedTierAloneGivesTheSame(t *testing.T) {
	forEachStore(t, func(t *testing.T, r release, folder string) {
		wantSame := func(tiers []string, read func(folder string) string) {
			want := read(folder)
			wantText(t, want, "longest_match")
			for _, tier := range tiers {
				alone := copyOf(t, folder)
				for _, other := range tiers {
					if other != tier {
						testfleet.Must(t, os.RemoveAll(filepath.Join(alone, other)))
					}
				}
				if got := read(alone); got != want {
					t.Errorf("%s alone gives\n%s\nwant\n%s", tier, got, want)
				}
			}
		}
		wantSame(r.tiers, func(folder string) string { return foldedOf(t, folder) })
		wantSame(r.codeTiers, func(folder string) string {
			profile := filepath.Join(t.TempDir(), "gateway.afdo")
			fleetprof(t, "afdo", "create", "--store", folder, "--binary", armv7Gateway, "-o", profile)
			return fleetprof(t, "afdo", "dump", profile).stdout
		})
	})
}

// A file is known by a hash of its bytes and labels, so that hash is part of the format too.
func TestAReleasedStoreStillKnowsItsFiles(t *testing.T) {
	forEachStore(t, func(t *testing.T, r release, folder string) {
		got := fleetprof(t, "run", testenv.Root("examples", "fleet"), "--store", folder, "--label", "release=1")
		wantText(t, got.stderr, "already counted")
		wantStored(t, folder, strconv.Itoa(r.committed+r.queued))
	})
}

func TestAReleasedSpoolIsDelivered(t *testing.T) {
	t.Parallel()
	churner(t) // It skips where this user may not sample.
	for _, r := range releases {
		t.Run(r.name, func(t *testing.T) {
			t.Parallel()
			folder, spool := t.TempDir(), testenv.Unpack(t, "testdata/"+r.spool+".tar.zst")
			touch(t, spool, "*")                                                                  // After three days the first batch is given up, since it may have arrived.
			_, url := startServe(t, "--store", folder, "--afdo-at", "off", "--park-for", "100ms") // The batches wait for a vDSO that the fixture leaves out.
			deliverSpool(t, spool, url)
			audit(t, "--server", url, "--wait")
			wantStored(t, folder, strconv.Itoa(r.spooled))
			wantText(t, foldedOf(t, folder, "--select", `{host="server-2"}`), "_start;main;send_report;compress;longest_match;match_length ") // The binary was in the spool too.
		})
	}
}

func TestALaterVersionIsRefusedByName(t *testing.T) {
	t.Parallel()
	newest := releases[len(releases)-1]
	for pattern, command := range map[string][]string{
		"_store.json": {"status"}, "_commits/0/*.json": {"status"}, "_incidents/*/*": {"status"}, "afdo/latest/armv7/*.json": {"afdo", "list"},
	} {
		folder := testenv.Unpack(t, "testdata/"+newest.store+".tar.zst")
		raiseVersion(t, folder, pattern)
		got := attempt(t, nil, append(command, "--store", folder)...)
		wantText(t, got.stdout+got.stderr, pattern[:strings.IndexAny(pattern, "*.")], "has version 99", "upgrade fleetprof")
	}
	folder := testenv.Unpack(t, "testdata/"+newest.store+".tar.zst")
	raiseVersion(t, folder, "regressions/*")
	_, err := regression.Load(t.Context(), store.Folder(folder))
	wantText(t, fmt.Sprint(err), "latest.json has version 99", "upgrade fleetprof")

	raiseVersion(t, folder, "_jobs/*")
	serve, _ := startServe(t, "--store", folder)
	serve.await(`_jobs/\w+.json has version 99.*upgrade fleetprof`)
}

func raiseVersion(t *testing.T, folder, pattern string) {
	t.Helper()
	for _, path := range glob(t, folder, pattern) {
		content, err := os.ReadFile(path)
		testfleet.Must(t, err)
		testfleet.Must(t, os.WriteFile(path, regexp.MustCompile(`"version": ?\d+`).ReplaceAll(content, []byte(`"version":99`)), 0o600))
	}
}

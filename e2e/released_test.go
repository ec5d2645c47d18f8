package e2e

import (
	"os"
	"path/filepath"
	"testing"

	"github.com/fleetprof/fleetprof/internal/testkit/testenv"
	"github.com/fleetprof/fleetprof/internal/testkit/testfleet"
)

// The fixture was made by version 1 of every format, and must never change. It holds the example's
// ARM captures, committed and rolled up, and its x86-64 capture, acknowledged by a serve that was then killed.
func TestAStoreOfVersion1OpensWhole(t *testing.T) {
	t.Parallel()
	store := testenv.Unpack(t, "testdata/store-v1.tar.zst")
	query := func(selector string) string {
		return fleetprof(t, "query", "--store", store, "--select", selector, "--format", "folded").stdout
	}
	wantText(t, fleetprof(t, "status", "--store", store).stdout, "3 acknowledged = 2 counted + 0 parked + 0 rejected + 1 queued")
	wantText(t, fleetprof(t, "symbols", "list", "--store", store).stdout, "01fb5873cda7fdf199f06fe4587d796f6acedbc4", "dwarf")
	wantText(t, fleetprof(t, "afdo", "dump", filepath.Join(store, "afdo/latest/armv7/gateway.afdo")).stdout, "longest_match")
	wantText(t, fleetprof(t, "afdo", "list", "--store", store).stdout, "afdo/latest/armv7/gateway.afdo")
	wantStored(t, store, "2014")

	// The queued batch is counted, and named from the stored symbols.
	serve, url := startServe(t, "--store", store, "--afdo-at", "off")
	audit(t, "--server", url, "--wait")
	serve.stop()
	wantStored(t, store, "2969")
	wantText(t, query(`{arch="x86-64", release="1"}`), ";longest_match;match_length ")

	profile := filepath.Join(t.TempDir(), "gateway.afdo")
	fleetprof(t, "afdo", "create", "--store", store, "--binary", "01fb5873cda7fdf199f06fe4587d796f6acedbc4", "-o", profile)
	wantText(t, fleetprof(t, "afdo", "dump", profile).stdout, "longest_match")

	// The roll-up alone gives what the minutes gave.
	fromMinutes := query(`{arch="armv7"}`)
	minutes, err := filepath.Glob(filepath.Join(store, "samples/*/0-1.parquet"))
	testfleet.Must(t, err)
	testfleet.Must(t, os.Remove(minutes[0]))
	if fromHours := query(`{arch="armv7"}`); fromHours != fromMinutes || fromHours == "" {
		t.Errorf("the roll-up gives\n%s\nwant\n%s", fromHours, fromMinutes)
	}
}

// A file is known by a hash of its bytes and labels, so that hash is part of the format too.
func TestAStoreOfVersion1StillKnowsItsFiles(t *testing.T) {
	t.Parallel()
	store := testenv.Unpack(t, "testdata/store-v1.tar.zst")
	got := fleetprof(t, "run", testenv.Root("examples", "fleet"), "--store", store, "--label", "release=1")
	wantText(t, got.stderr, "already counted")
	wantStored(t, store, "2969")
}

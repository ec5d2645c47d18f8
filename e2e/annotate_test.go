package e2e

import (
	"encoding/json"
	"maps"
	"net/http"
	"os"
	"path/filepath"
	"regexp"
	"runtime"
	"slices"
	"strconv"
	"strings"
	"testing"

	"github.com/fleetprof/fleetprof/internal/testkit/testenv"
	"github.com/fleetprof/fleetprof/internal/testkit/testfleet"
)

type annotatedRow struct {
	Address, Text string
	Line          int
	Self          int `json:"self_samples"`
	Total         int `json:"total_samples"`
}

type annotatedListing struct {
	annotatedRow
	Arch, File string
	Notes      []string
	Files      []struct{ Lines []annotatedRow }
	Copies     []struct {
		Symbol       string
		Inlined      bool
		Instructions []annotatedRow
	}
}

func annotated(t *testing.T, args ...string) []annotatedListing {
	t.Helper()
	var answer struct{ Listings []annotatedListing }
	testfleet.Must(t, json.Unmarshal([]byte(fleetprof(t, append([]string{"annotate", "--format", "json", "--context", "all"}, args...)...).stdout), &answer))
	return answer.Listings
}

// ownSamples returns the samples at each instruction of a listing's first copy.
func (l annotatedListing) ownSamples() map[string]int {
	samples := map[string]int{}
	for _, instruction := range l.Copies[0].Instructions {
		samples[instruction.Address] = instruction.Self
	}
	return samples
}

// perfAnnotate returns the samples at each instruction, for each function of a name.
func perfAnnotate(t *testing.T, dir, function string) (functions []map[string]int) {
	output := testenv.Run(t, dir, testenv.Program(t, "perf"), "--buildid-dir", t.TempDir(), "annotate", "-i", "perf.data", "--stdio", "-n", "--no-source", "--symbol", function)
	for _, part := range strings.Split(output, "Source code & Disassembly")[1:] {
		samples := map[string]int{}
		for _, row := range regexp.MustCompile(`(?m)^ +(\d+) +: +([0-9a-f]+): `).FindAllStringSubmatch(part, -1) {
			samples["0x"+row[2]], _ = strconv.Atoi(row[1])
		}
		functions = append(functions, samples)
	}
	return functions
}

func TestAnnotateAgreesWithPerf(t *testing.T) {
	if runtime.GOARCH != "amd64" {
		testenv.Skip(t, "this is not x86-64")
	}
	dir, store, sources := t.TempDir(), t.TempDir(), testenv.Root("e2e", "testdata", "annotate")
	testenv.Run(t, sources, "gcc", "-O2", "-g", "-ffile-prefix-map="+sources+"=/build/hot-1.0", "-o", filepath.Join(dir, "hot"), "hot.c", "other.c")
	testenv.Run(t, dir, testenv.Program(t, "perf"), "record", "-q", "-N", "-o", "perf.data", "-e", "cpu-clock:u", "-F", "4999", "--call-graph", "dwarf,1024", "./hot")
	fleetprof(t, "run", dir, "--store", store)

	for function, count := range map[string]int{"main": 1, "step": 2} {
		want, got := perfAnnotate(t, dir, function), annotated(t, function, "--store", store)
		if len(want) != count || len(got) != count {
			t.Fatalf("perf has %d functions named %s, and we have %d; want %d", len(want), function, len(got), count)
		}
		for _, listing := range got {
			samples := listing.ownSamples()
			if t.Logf("%s of %s: %d instructions, %d samples", function, listing.File, len(samples), listing.Total); listing.Total < 20 {
				t.Error("too few samples")
			}
			if !slices.ContainsFunc(want, func(theirs map[string]int) bool { return maps.Equal(theirs, samples) }) {
				t.Errorf("got %v, and perf has %v", samples, want)
			}
		}
	}

	t.Run("a call has its callees", func(t *testing.T) {
		calls := annotated(t, "other", "--store", store)[0].Copies[0].Instructions
		call := calls[slices.IndexFunc(calls, func(in annotatedRow) bool { return strings.HasPrefix(in.Text, "call") })]
		steps := annotated(t, "step", "--store", store)
		callee := steps[slices.IndexFunc(steps, func(l annotatedListing) bool { return strings.HasSuffix(l.File, "other.c") })]
		if !strings.HasSuffix(call.Text, " <step>") || call.Total != call.Self+callee.Total {
			t.Errorf("got %+v for a callee with %d samples", call, callee.Total)
		}
	})

	t.Run("inlined copies add up", func(t *testing.T) {
		listings := annotated(t, "mix", "--store", store, "--source", sources)
		var holders []string
		samples := 0
		for _, c := range listings[0].Copies {
			for _, instruction := range c.Instructions {
				if samples += instruction.Self; !c.Inlined || strings.HasPrefix(instruction.Text, "call") {
					t.Errorf("%+v is not inlined code of mix", instruction)
				}
			}
			holders = append(holders, c.Symbol)
		}
		if slices.Sort(holders); len(listings) != 1 || !slices.Equal(holders, []string{"main", "step"}) || samples != listings[0].Self {
			t.Errorf("got %+v", listings)
		}
		loop := listings[0].Files[0].Lines[1]
		if wantText(t, loop.Text, "2654435761u"); loop.Line != 5 || loop.Self < samples*9/10 {
			t.Errorf("got %+v of %d samples", loop, samples)
		}
	})

	t.Run("a stripped program", func(t *testing.T) {
		stripped, want := t.TempDir(), perfAnnotate(t, dir, "main")[0]
		testenv.Run(t, dir, testenv.Program(t, "strip"), "hot")
		fleetprof(t, "run", dir, "--store", stripped)
		listing := annotated(t, "[hot+"+slices.Min(slices.Collect(maps.Keys(want)))+"]", "--store", stripped)[0]
		if wantText(t, strings.Join(listing.Notes, " "), "-g"); !maps.Equal(listing.ownSamples(), want) {
			t.Errorf("got %v, and perf has %v", listing.ownSamples(), want)
		}
	})
}

func TestAnnotateTheExampleFleet(t *testing.T) {
	store, examples := t.TempDir(), testenv.Root("examples")
	fleetprof(t, "run", "--store", store, filepath.Join(examples, "fleet"))
	listings := annotated(t, "crc_byte", "--store", store, "--source", examples)
	if len(listings) != 3 {
		t.Fatalf("got %d listings, want one for each architecture", len(listings))
	}
	for _, listing := range listings {
		got := map[string]string{}
		for address, samples := range listing.ownSamples() {
			if samples > 0 {
				got[address] = strconv.Itoa(samples)
			}
		}
		want := map[string]string{}
		for row := range strings.FieldsSeq(duckdb(t, "SELECT printf('0x%x', addresses[1]), sum(samples) FROM '"+store+"/samples/**/*.parquet' WHERE leaf = 'crc_byte' AND arch = '"+listing.Arch+"' GROUP BY 1")) {
			address, samples, _ := strings.Cut(row, ",")
			want[address] = samples
		}
		if len(want) < 4 || !maps.Equal(got, want) {
			t.Errorf("%s: got %v, and SQL has %v", listing.Arch, got, want)
		}
	}

	thumb := []string{"annotate", "crc32", "--select", "arch=armv7"}
	local := fleetprof(t, append(thumb, "--store", store, "--source", examples)...).stdout
	wantText(t, local, "crc = crc_byte(crc, bytes[i]);", "101a8  sbfx r3, r2, #0, #1", "101b6  bne.n 101a8 <crc32+0x20>")

	_, url := startServe(t, "--store", store, "--token", "for-people")
	remote := append(thumb, "--server", url, "--token", "for-people")
	wantText(t, fleetprof(t, remote...).stdout, "name its checkout with --source", "sbfx r3")
	if got := fleetprof(t, append(remote, "--source", examples)...).stdout; got != local {
		t.Errorf("the server gives\n%s\nand the store\n%s", got, local)
	}
	wantText(t, attempt(t, nil, "annotate", "crc23", "--server", url, "--token", "for-people").stderr, `did you mean "crc32"?`)
	response, err := http.Get(url + "/api/v1/annotate?function=crc32")
	testfleet.Must(t, err)
	if response.Body.Close(); response.StatusCode != http.StatusUnauthorized {
		t.Errorf("without the token: %s", response.Status)
	}
}

func TestPageShowsSourceAndAssembly(t *testing.T) {
	const markup = "/* <img src=x onerror=alert(1)> */"
	store, sources := t.TempDir(), t.TempDir()
	fleetprof(t, "run", "--store", store, testenv.Root("examples", "fleet"))
	text := strings.Replace(string(contentOf(t, testenv.Root("examples", "fleet", "gateway.c"))), "return ~crc;", "return ~crc; "+markup, 1)
	testfleet.Must(t, os.WriteFile(filepath.Join(sources, "gateway.c"), []byte(text), 0o644))
	_, url := startServe(t, "--store", store, "--source", sources)

	page := openTab(startChromium(t), t, url+"/?function=crc32")
	page.click("#inspector button", "Source and assembly")
	page.click("#annotation nav button", "armv7")
	wantText(t, page.text(`#annotation [aria-label="Source"]`), "crc = crc_byte(crc, bytes[i]);", "100", markup)
	wantText(t, page.text(`#annotation [aria-label="Assembly"]`), "sbfx r3, r2, #0, #1", "20.2")
	page.click("#annotation td", "return ~crc;")
	wantText(t, page.text(`#annotation [aria-label="Assembly"] .picked`), "mvns r0, r2")

	page.click("#annotation button", "Whole function")
	wantText(t, page.text(`#annotation [aria-pressed="true"]`), "armv7")

	page.open(page.url())
	wantText(t, page.text("#annotation[open]"), "x86-64", "movzbl")
	page.click(`#annotation [aria-label="Close"]`, "")
	page.wantState("code", "")
}

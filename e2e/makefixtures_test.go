package e2e

import (
	"bytes"
	"debug/elf"
	"encoding/binary"
	"flag"
	"fmt"
	"io/fs"
	"net/http"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/google/pprof/profile"

	"github.com/fleetprof/fleetprof/internal/testkit/testenv"
	"github.com/fleetprof/fleetprof/internal/testkit/testfleet"
	"github.com/fleetprof/fleetprof/schemas/batch"
)

var fixturesOf = flag.String("make-fixtures", "", "write testdata/store-`NAME`.tar.zst and testdata/spool-NAME.tar.zst with this tree's program")

// shopUploads is enough for their marks to be packed.
const shopUploads = 144

func TestMakeFixtures(t *testing.T) {
	if *fixturesOf == "" {
		t.Skip("only with -make-fixtures")
	}
	for kind, fill := range map[string]func(t *testing.T, folder string){"store": fillStore, "spool": fillSpool} {
		t.Run(kind, func(t *testing.T) {
			archive, folder := testenv.Root("e2e", "testdata", kind+"-"+*fixturesOf+".tar.zst"), t.TempDir()
			if _, err := os.Stat(archive); err == nil {
				t.Fatalf("%s exists, and a fixture never changes", archive)
			}
			fill(t, folder)
			if wantNothingOfThisMachine(t, folder); !t.Failed() {
				// The mark on a damaged symbol file goes by the file's time, which only this format keeps to the nanosecond.
				testenv.Run(t, folder, testenv.Program(t, "tar"), "-c", "-I", testenv.Program(t, "zstd")+" -19", "-f", archive, "--format=posix",
					"--pax-option=delete=atime,delete=ctime", "--sort=name", "--owner=0", "--group=0", "--numeric-owner", ".")
			}
		})
	}
}

func fillStore(t *testing.T, folder string) {
	example := func(arch string) string { return testenv.Root("examples", "fleet", arch) }
	serve, url := startServe(t, "--store", folder, "--afdo-at", "off")
	start := time.Now().Add(-46 * time.Hour).Truncate(time.Hour)
	for i := range shopUploads {
		uploadShop(t, url, start, i)
	}
	audit(t, "--server", url, "--wait")
	serve.stop()
	fleetprof(t, "run", example("armv7"), example("arm64"), "--store", folder, "--label", "release=1")

	serve, _ = startServe(t, "--store", folder)
	for _, pattern := range []string{
		"hourly/*/*", "code_hourly/*/*", "_index/*/samples.*", "_index/*/code.*", "_marks/*/*",
		"regressions/*", "_jobs/regressions.json", "_jobs/afdo.json", "_jobs/pprof.json",
	} {
		testfleet.Eventually(t, "the store has "+pattern, func() bool { return len(glob(t, folder, pattern)) > 0 })
	}
	testfleet.Eventually(t, "each day is rolled up", func() bool { return len(glob(t, folder, "daily/*/*.parquet")) == len(glob(t, folder, "samples/*")) })
	serve.stop()

	// A damaged symbol file leaves a mark and an incident.
	damaged := glob(t, folder, "symbols/"+arm64Gateway+"/*")[0]
	content, err := os.ReadFile(damaged)
	testfleet.Must(t, err)
	content[len(content)/2]++
	testfleet.Must(t, os.WriteFile(damaged, content, 0o600))
	attempt(t, strings.NewReader("0x400200\n"), "symbolize", arm64Gateway, "--store", folder, "--cache", t.TempDir())

	gateway := filepath.Join(example("x86-64"), "gateway")
	fleetprof(t, "symbols", "add", gateway, "--store", folder)
	serve, url = startServe(t, "--store", folder, "--flush", "1h")
	fleetprof(t, "send", example("x86-64"), "--server", url, "--label", "release=1", "--no-upload") // It might upload this kernel's vDSO.
	postBatch(t, url, withEarlierWords(t, testfleet.MixedBatch(start), gateway))
	serve.kill()
	t.Log(fleetprof(t, "status", "--store", copyOf(t, folder)).stdout)
}

// uploadShop sends the profile of one of a service's intervals, with an idempotency key. Halfway, checksum comes to cost twice as much.
func uploadShop(t *testing.T, url string, start time.Time, interval int) {
	t.Helper()
	const period, width = int64(10 * time.Millisecond), 5 * time.Minute
	p := &profile.Profile{
		SampleType: []*profile.ValueType{{Type: "samples", Unit: "count"}, {Type: "cpu", Unit: "nanoseconds"}},
		TimeNanos:  start.Add(time.Duration(interval) * width).UnixNano(),
	}
	counts := []int64{500, 3000, 1500, 1000 * int64(1+2*interval/shopUploads)}
	for i, name := range []string{"main", "parse", "render", "checksum"} {
		function := &profile.Function{ID: uint64(i + 1), Name: name}
		p.Function, p.Location = append(p.Function, function), append(p.Location, &profile.Location{ID: function.ID, Line: []profile.Line{{Function: function}}})
		p.Sample = append(p.Sample, &profile.Sample{Location: slices.Compact([]*profile.Location{p.Location[i], p.Location[0]}), Value: []int64{counts[i], counts[i] * period}})
	}
	var body bytes.Buffer
	testfleet.Must(t, p.WriteUncompressed(&body))
	postOnce(t, url+"/api/v1/ingest?label=service=shop&label=host=shop-1", fmt.Sprint(interval), body.Bytes(), http.StatusOK)
}

// withEarlierWords adds a sample in a Java frame, whose return address into _start of an x86-64 program lies beyond the stack copy.
func withEarlierWords(t *testing.T, b *batch.Batch, path string) *batch.Batch {
	const rsp, rip, javaSite, callEnd = 7, 16, 4, 7
	file, err := elf.Open(path)
	testfleet.Must(t, err)
	defer file.Close()
	text, space := file.Section(".text"), b.Spaces[0]
	space.Mappings = append(space.Mappings, &batch.Mapping{Start: text.Addr, Limit: text.Addr + text.Size, Offset: text.Offset, Binary: uint32(len(b.Binaries))})
	b.Binaries = append(b.Binaries, &batch.Binary{Path: "/opt/gateway", BuildId: x86Gateway})

	var registers batch.Registers
	registers.Set(rsp, 0x7000_0000)
	registers.Set(rip, b.RuntimeSites[javaSite].Start)
	s, state := b.Samples, batch.AppendState(nil, batch.Arch_ARCH_X86_64, &registers, 1, nil)
	s.EarlierWords = binary.AppendVarint([]byte{1, 0}, int64(file.Entry+callEnd)) // It spans one word, which is sent.
	s.EarlierSizes = append(make([]uint32, b.Len()), uint32(len(s.EarlierWords)))
	s.Series, s.Spaces, s.TimeDeltas, s.Values = append(s.Series, 0), append(s.Spaces, 0), append(s.TimeDeltas, 1), append(s.Values, 6)
	s.UserDepths, s.StateSizes, s.States = append(s.UserDepths, 0), append(s.StateSizes, uint32(len(state))), append(s.States, state...)
	s.RuntimeDepths, s.RuntimeSites, s.RuntimeAnchors = append(s.RuntimeDepths, 1), append(s.RuntimeSites, javaSite), append(s.RuntimeAnchors, 0)
	return b
}

// fillSpool has an agent sample the example while its server is down. Private namespaces give it another path and host name, and hide the kernel.
func fillSpool(t *testing.T, folder string) {
	const script = `mount --bind "$1" /opt && hostname server-2 && cd / || exit
		env -i /opt/gateway &
		exec "$0" agent --pid $! --spool "$2" --server "$3" --frequency 499 --flush 300ms`
	testenv.Run(t, "", testenv.Program(t, "unshare"), "--map-root-user", "--mount", "--uts", "sh", "-c", script,
		program(t), testenv.Root("examples", "fleet", "x86-64"), folder, fmt.Sprint("http://127.0.0.1:", testfleet.Port(t)))
	samples := 0
	for _, b := range spooledBatches(t, folder) {
		samples += b.Len()
		for _, series := range b.Series {
			for key := range series.Labels {
				if !slices.Contains([]string{"release", "build_id", "modifiers"}, key) {
					t.Errorf("a batch has this machine's label %s; run this outside a container or systemd unit", key)
				}
			}
		}
	}
	for _, path := range glob(t, folder, "*vdso*") { // It is this kernel's.
		testfleet.Must(t, os.Remove(path))
	}
	t.Logf("the spool has %d samples", samples)
}

func wantNothingOfThisMachine(t *testing.T, folder string) {
	host, err := os.Hostname()
	testfleet.Must(t, err)
	// A short host name turns up by chance in compressed data, so it counts only in quotes.
	ours := regexp.MustCompile(regexp.QuoteMeta(os.TempDir()+"/") + "|" + regexp.QuoteMeta(testenv.Root()) + `|"` + regexp.QuoteMeta(host) + `"`)
	testfleet.Must(t, filepath.WalkDir(folder, func(path string, entry fs.DirEntry, err error) error {
		if err != nil || !entry.Type().IsRegular() {
			return err
		}
		content, err := os.ReadFile(path)
		if found := ours.Find(content); found != nil {
			t.Errorf("%s holds %s", path, found)
		}
		return err
	}))
}

func copyOf(t *testing.T, folder string) string {
	t.Helper()
	other := t.TempDir()
	testenv.Run(t, "", "cp", "-a", folder+"/.", other)
	return other
}

package ingest_test

import (
	"bytes"
	"fmt"
	"strings"
	"testing"

	"github.com/fleetprof/fleetprof/ingest"
	"github.com/fleetprof/fleetprof/ingest/internal/perfevent"
	"github.com/fleetprof/fleetprof/ingest/internal/perftest"
)

const (
	recordRound, recordTraceInfo, recordAuxtrace, recordTimeConv = 68, 70, 71, 79
	traceIntelPT, traceCoreSight, traceSPE                       = 1, 3, 4
)

// traced returns a capture of process 7, with AUX data of some kind to come.
func traced(kind int) *perftest.Capture {
	c := perftest.New("aarch64", 0, 0)
	c.Events = append(c.Events, perftest.Event{Attr: c.Events[0].Attr, Name: "arm_spe_0/jitter=1/u"})
	c.Events[1].Type, c.Events[1].Period = 8, 4096
	c.Add(recordTimeConv, 0, 0, 1, 0)
	c.Add(recordTraceInfo, 0, kind, 8, 1)
	c.Exec(7, "app")
	c.Map(7, 0x10000, 0x1000, 0, "/first")
	return c
}

func addBuffer(c *perftest.Capture, thread int32, data []byte) {
	c.Add(recordAuxtrace, 0, len(data), 0, 0, int32(0), thread, int32(0), int32(0))
	c.Data = append(c.Data, data...)
}

func speRecord(pc, time uint64) []byte { return perftest.Pack(byte(0xb0), pc, byte(0x71), time) }

// lateBuffer has one buffer, which comes some rounds after the mapping that lies between its two records.
func lateBuffer(thread int32) *perftest.Capture {
	c := traced(traceSPE)
	before := c.Now + 1
	c.Map(7, 0x10000, 0x1000, 0, "/second")
	after := c.Now + 1
	for range 3 {
		c.Sample(7, 0x10100)
		c.Add(recordRound, 0)
	}
	addBuffer(c, thread, append(speRecord(0x10010, before), speRecord(0x10020, after)...))
	return c
}

func TestSPERecordsSeeTheMappingsOfTheirTime(t *testing.T) {
	c := lateBuffer(7)
	for _, file := range [][]byte{c.File(), c.Pipe()} {
		got := read(t, file, ingest.Options{})
		// Other samples keep the ordinals that they had before SPE was read.
		equal(t, got.stacks(), []string{"app: /second+0x100", "app: /second+0x100", "app: /second+0x100", "app: /first+0x10", "app: /second+0x20"})
		equal(t, got.totals()["arm_spe"], [2]int64{2, 2 * 4096})
		equal(t, got.samples()[3].series.Labels["modifiers"], "u")
		equal(t, got.Warnings, nil)
	}
	live, err := readStream(t, c.Pipe(), ingest.Options{})
	equal(t, err, nil)
	equal(t, live.totals()["arm_spe"][0], 2)
}

func TestSPERecordsOfNoThreadStillCount(t *testing.T) {
	got := read(t, lateBuffer(-1).File(), ingest.Options{})
	equal(t, got.stacks()[3:], []string{"unknown: ?", "unknown: ?"})
	mentions(t, got.Warnings, "2 SPE records are of no known thread")
}

func TestCutSPEBufferKeepsItsWholeRecords(t *testing.T) {
	file := lateBuffer(7).Pipe()
	got := read(t, file[:len(file)-3], ingest.Options{})
	equal(t, got.totals()["arm_spe"][0], 1)
	mentions(t, got.Warnings, "cut short")
}

func TestRawTraceNamesItsDecoder(t *testing.T) {
	for kind, want := range map[int]string{
		traceIntelPT: `Intel PT trace, which is not read; decode it with "perf inject`, traceCoreSight: "CoreSight trace", 9: "of type 9", traceSPE: "no sound record",
	} {
		c := traced(kind)
		addBuffer(c, 7, bytes.Repeat([]byte{2}, 64))
		for _, file := range [][]byte{c.File(), c.Pipe()} {
			_, err := readStream(t, file, ingest.Options{})
			mentions(t, err, want)
		}
	}
	c := traced(traceIntelPT)
	addBuffer(c, 7, make([]byte, 64))
	c.Sample(7, 0x10100)
	mentions(t, read(t, c.File(), ingest.Options{}).Warnings, "perf inject")
}

const injectText = "// Please split this file.\n1\n10-1c:5\n0\n1\n1c->0:5\n// build_id: 0xAB00000000000000000000000000000000000001\n// /bin/a b\n\n" +
	"1\n20-2c:7\n0\n0\n// build_id: 0xcd00000000000000000000000000000000000001\n// [kernel.kallsyms]\n"

func TestInjectTextAsPeopleSaveIt(t *testing.T) {
	for _, text := range []string{
		injectText, strings.ReplaceAll(injectText, "\n", "\r\n"), "\ufeff" + injectText, strings.TrimSpace(injectText), string(gzipped([]byte(injectText))),
	} {
		got := read(t, []byte(text), ingest.Options{})
		equal(t, got.Format, "simpleperf inject")
		equal(t, got.stacks(), []string{"a b: /bin/a b+0x10", "vmlinux: vmlinux+0x20"})
		equal(t, got.totals(), map[string][2]int64{"branch-trace": {12, 12}})
		equal(t, got.buildIDs()["/bin/a b"], "ab00000000000000000000000000000000000001")
	}
}

func TestLongInjectTextKeepsEveryEdge(t *testing.T) {
	const lines = 10_000
	var text strings.Builder
	fmt.Fprintln(&text, lines)
	for i := range lines {
		fmt.Fprintf(&text, "%x-%x:2\n", 8*i, 8*i+4)
	}
	got, edges := read(t, []byte(text.String()+"1\n8:3\n0\n// /app\n"), ingest.Options{}), 0
	for _, s := range got.samples() {
		edges += len(s.Edges) / 4
	}
	equal(t, edges, lines)
	equal(t, got.totals(), map[string][2]int64{"branch-stacks": {3, 3}})
	mentions(t, got.Warnings, "no build ID")
}

func TestBadInjectTextIsNamed(t *testing.T) {
	for text, want := range map[string]string{
		"2\n10-1c:5\n":                             "cut short: START-END:COUNT should follow line 2",
		"1\n10-1c:5\n0\n0\n":                       "the binary's path",
		"1\n10-1c:5\n0\n1\n1c-20:5\n// /a\n":       `line 5 of this text of simpleperf inject is "1c-20:5"`,
		"0\n0\n0\n// /a\n":                         "holds no counts",
		"F 14b4 14c4 1\nB 14c4 14c8 1 0\n":         "a profile for BOLT",
		"simpleperf:EtmBranchList\x02\x00\x00\x00": "simpleperf inject -i",
	} {
		_, err := readStream(t, []byte(text), ingest.Options{})
		mentions(t, err, want)
	}
}

func FuzzSPECapture(f *testing.F) {
	c := lateBuffer(-1)
	c.Side(perfevent.RecordSwitch, 0, 7)
	addBuffer(c, 7, perftest.Pack(byte(0xb0), 0x10010, []byte{0x4a, 1, 0x42, 0x42, 0x64, 7, 0, 0, 0, 0xb1}, 0x10014, byte(1)))
	fuzz(f, c.File(), c.Pipe())
}

func FuzzInjectText(f *testing.F) {
	fuzz(f, []byte(injectText), []byte("1\n10-1c:5\n1\n14:2\n0\n// /a.so\n"))
}

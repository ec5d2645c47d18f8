package perfdata

import (
	"fmt"
	"os"
	"strconv"
	"strings"
	"testing"

	"github.com/fleetprof/fleetprof/ingest/internal/perfevent"
	"github.com/fleetprof/fleetprof/ingest/internal/spe"
	"github.com/fleetprof/fleetprof/internal/testkit/testenv"
	"github.com/fleetprof/fleetprof/schemas/batch"
)

// speTotals counts a capture's records under the names of expected.tsv.
func speTotals(t *testing.T, file []byte) map[string]int {
	t.Helper()
	totals := map[string]int{}
	config := Config{Emit: func(*batch.Batch) error { return nil }}
	first := newReader(t.Context(), config)
	if _, err := first.read([][]byte{file}); err != nil {
		t.Fatal(err)
	}
	second := first.speReader()
	// The thread of each record shows only as its series is looked up.
	var binaries []string
	second.assembler.ThreadLabel = func(pid, tid uint32) string {
		totals[fmt.Sprint("records of thread ", tid)]++
		binaries = append(binaries, second.assembler.Tracker.Process(pid).Name)
		if record := second.spe.waiting; len(record) > 0 {
			count(totals, record[0].next, binaries[len(binaries)-1])
		}
		return ""
	}
	if _, err := second.read([][]byte{file}); err != nil {
		t.Fatal(err)
	}
	if len(first.spe.waiting) > 0 {
		return totals
	}
	// Records without times wait for nothing, and come in the order of the file.
	start, end, _ := first.readHeader(file)
	_ = first.merge(first.streams([][]byte{file[start:end]}, func(perfevent.Record, bool) error { return nil }, func(buffer auxBuffer, from source) error {
		data, err := from.take(buffer.size)
		decoder := spe.Decoder{Rest: data}
		for record, ok := decoder.Next(); ok; record, ok = decoder.Next() {
			count(totals, record, binaries[0])
			binaries = binaries[1:]
		}
		return err
	}))
	return totals
}

func count(totals map[string]int, record spe.Record, binary string) {
	class := []string{spe.Other: "other", spe.Load: "load", spe.Store: "store", spe.Branch: "taken"}[record.Class]
	if record.NotTaken {
		class = "not_taken"
	}
	if record.Kernel {
		binary = "kernel"
	}
	names := []string{"records", "records in " + binary, "records " + class}
	if record.Retired {
		names = append(names, "retired", "retired in "+binary, "retired "+class+" in "+binary)
	}
	if pair := fmt.Sprint(binary, record.PC, record.Target); record.Retired && class == "taken" && totals[pair] == 0 {
		names = append(names, pair, "distinct retired taken pairs in "+binary)
	}
	for _, name := range names {
		totals[name]++
	}
}

func TestEveryTotalOfTheSPECaptures(t *testing.T) {
	table, err := os.ReadFile(testenv.Shared(t, "traces", "expected.tsv"))
	if err != nil {
		t.Fatal(err)
	}
	totals := map[string]map[string]int{}
	for line := range strings.Lines(string(table)) {
		row := strings.Split(strings.TrimSpace(line), "\t")
		if !strings.HasPrefix(row[0], "spe/") {
			continue
		}
		if totals[row[0]] == nil {
			totals[row[0]] = speTotals(t, testenv.Decompress(t, testenv.Shared(t, "traces", row[0]+".zst")))
		}
		if got := totals[row[0]][row[1]]; strconv.Itoa(got) != row[2] {
			t.Errorf("%s: %s is %d, want %s", row[0], row[1], got, row[2])
		}
	}
	if len(totals) != 4 {
		t.Errorf("%d captures were read, want 4", len(totals))
	}
}

func TestCounterClock(t *testing.T) {
	for name, c := range map[string]struct {
		clock       counterClock
		ticks, want uint64
	}{
		"a product of over 64 bits": {counterClock{shift: 22, multiplier: 40 << 22, zero: 5, mask: ^uint64(0)}, 1<<50 + 1, 40<<50 + 45},
		"a counter that wrapped":    {counterClock{multiplier: 1, cycles: 1<<56 - 2, mask: 1<<56 - 1}, 3, 1<<56 + 3},
	} {
		if got := c.clock.time(c.ticks); got != c.want {
			t.Errorf("%s: got %d, want %d", name, got, c.want)
		}
	}
}

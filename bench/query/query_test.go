// Package query measures 'fleetprof query' beside DuckDB and go tool pprof, in CPU time.
package query

import (
	"bytes"
	"encoding/csv"
	"flag"
	"fmt"
	"io"
	"maps"
	"math/rand/v2"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/google/pprof/profile"

	"github.com/fleetprof/fleetprof/aggregate"
	"github.com/fleetprof/fleetprof/internal/archive"
	"github.com/fleetprof/fleetprof/internal/store"
	"github.com/fleetprof/fleetprof/internal/testkit/rows"
	"github.com/fleetprof/fleetprof/internal/testkit/testenv"
	"github.com/fleetprof/fleetprof/sinks"
)

var (
	wantedRows = flag.Int("rows", 10_000_000, "rows of the samples table")
	keep       = flag.String("keep", "", "folder in which to keep what is generated, and to find it again")
)

// The fleet: each host runs one service, and gives this many samples a minute.
const (
	hosts    = 100
	services = 10
	draws    = 128
)

const runs = 5

func workFolder(b *testing.B) string {
	if *keep == "" {
		return b.TempDir()
	}
	folder := filepath.Join(*keep, b.Name())
	check(b, os.MkdirAll(folder, 0o777))
	return folder
}

func check(b *testing.B, err error) {
	b.Helper()
	if err != nil {
		b.Fatal(err)
	}
}

func exists(path string) bool {
	_, err := os.Stat(path)
	return err == nil
}

func build(b *testing.B) string {
	program := filepath.Join(b.TempDir(), "fleetprof")
	testenv.Run(b, testenv.Root(), "go", "build", "-o", program, "./cmd/fleetprof")
	return program
}

// cost is that of a program's median run.
type cost struct {
	cpu    time.Duration
	peak   int64
	output []byte
}

func (c cost) String() string { return fmt.Sprintf("%.3f s, %d MiB", c.cpu.Seconds(), c.peak>>10) }

// measure runs the commands in turn, several times. Peak memory comes from GNU time,
// since Linux credits a child of this process with the peak of its parent.
func measure(b *testing.B, commands ...[]string) []cost {
	costs, peakFile := make([][]cost, len(commands)), filepath.Join(b.TempDir(), "peak")
	for range runs {
		for i, words := range commands {
			var complaints strings.Builder
			command := exec.CommandContext(b.Context(), testenv.Program(b, "time"), append([]string{"-f", "%M", "-o", peakFile}, words...)...)
			command.Stderr = &complaints
			output, err := command.Output()
			if err != nil {
				b.Fatalf("%s: %v\n%s", words[0], err, &complaints)
			}
			text, err := os.ReadFile(peakFile)
			check(b, err)
			peak, err := strconv.ParseInt(strings.TrimSpace(string(text)), 10, 64)
			check(b, err)
			costs[i] = append(costs[i], cost{command.ProcessState.UserTime() + command.ProcessState.SystemTime(), peak, output})
		}
	}
	medians := make([]cost, len(commands))
	for i := range costs {
		slices.SortFunc(costs[i], func(a, b cost) int { return int(a.cpu - b.cpu) })
		medians[i] = costs[i][runs/2]
	}
	return medians
}

func report(b *testing.B, name, peer string, ours, theirs cost) {
	ratio := theirs.cpu.Seconds() / ours.cpu.Seconds()
	fmt.Printf("%-44s fleetprof %s; %s %s; %.1f times as fast\n", name, ours, peer, theirs, ratio)
	b.ReportMetric(0, "ns/op")
}

// BenchmarkFlameGraph draws one service's day, from minute files and then from the roll-up.
func BenchmarkFlameGraph(b *testing.B) {
	program, duckdb, folder := build(b), testenv.Program(b, "duckdb"), workFolder(b)
	minutes, rolled := filepath.Join(folder, "minutes"), filepath.Join(folder, "rolled")
	if !exists(rolled) {
		check(b, os.RemoveAll(minutes))
		fillFleet(b, store.Folder(minutes), recordPython(b, program, folder))
		rows.RollUp(b, store.Folder(minutes), rows.Start)
		check(b, os.MkdirAll(rolled, 0o777))
		check(b, os.Rename(filepath.Join(minutes, "daily"), filepath.Join(rolled, "daily")))
	}
	for _, table := range []struct{ store, name string }{{minutes, "samples"}, {rolled, "daily"}} {
		files := fmt.Sprintf("'%s/%s/*/*.parquet'", table.store, table.name)
		fmt.Print(testenv.Run(b, "", duckdb, "-list", "-noheader", "-c", fmt.Sprintf(
			`SELECT format('%s: {} rows, {} stacks, {:.1f} frames a row, {:.2f} bytes a row', count(*), count(DISTINCT stack_id), avg(len(frame_kinds)),
			(SELECT sum(size) FROM read_blob(%s)) / count(*)) FROM %[2]s`, table.name, files)))
		ours := func(format string) []string {
			return []string{program, "query", "--store", table.store, "--select", "service=service3", "--from", "2026-03-01", "--to", "2026-03-02", "--count", "value", "--format", format}
		}
		costs := measure(b, ours("svg"), ours("folded"), []string{duckdb, "-csv", "-noheader", "-c", "SET threads = 1; SELECT folded, sum(value) FROM " + files +
			" WHERE service = 'service3' AND event = 'cpu' AND time >= '2026-03-01T00:00:00Z' AND time < '2026-03-02T00:00:00Z' GROUP BY folded"})
		checkSameStacks(b, costs[1].output, costs[2].output)
		report(b, "flame graph from "+table.name, "DuckDB", costs[0], costs[2])
	}
}

func checkSameStacks(b *testing.B, folded, table []byte) {
	records, err := csv.NewReader(bytes.NewReader(table)).ReadAll()
	check(b, err)
	var want []string
	for _, record := range records {
		want = append(want, record[0]+" "+record[1]+"\n")
	}
	if slices.Sort(want); len(want) == 0 || !slices.Equal(slices.Sorted(strings.Lines(string(folded))), want) {
		b.Fatal("fleetprof and DuckDB differ")
	}
}

// recordPython samples an interpreter, and returns a stack for each sample.
func recordPython(b *testing.B, program, folder string) (stacks []aggregate.Stack) {
	capture, recorded := filepath.Join(folder, "python.data"), filepath.Join(b.TempDir(), "store")
	if !exists(capture) {
		testenv.Run(b, folder, testenv.Program(b, "perf"), "record", "-q", "-e", "cpu-clock:u", "-F", "4000", "--call-graph", "dwarf", "-o", capture,
			testenv.Program(b, "python3.11"), testenv.Root("bench", "workloads", "work.py"))
	}
	testenv.Run(b, folder, program, "run", capture, "--store", recorded, "--cache", filepath.Join(folder, "cache"))
	var decoder aggregate.Decoder
	check(b, archive.ScanGroups(b.Context(), store.Folder(recorded), archive.Request{Table: archive.Samples}, func(group *archive.Group) error {
		record, err := group.Record()
		if err != nil {
			return err
		}
		for row := range decoder.Samples(record) {
			stacks = append(stacks, slices.Repeat([]aggregate.Stack{row.Stack}, int(row.Samples))...)
		}
		return nil
	}))
	return stacks
}

// fillFleet commits a file a minute, until the store has the wanted rows.
func fillFleet(b *testing.B, bucket store.Bucket, samples []aggregate.Stack) {
	var stacks [services][]aggregate.Stack
	for service := range stacks {
		stacks[service] = renamed(samples, fmt.Sprintf("s%d_", service))
	}
	var series [hosts]*aggregate.Series
	for host := range series {
		series[host] = rows.CPU(fmt.Sprint("service", host%services), fmt.Sprint("host", host))
	}
	random, count := rand.New(rand.NewPCG(1, 2)), int64(0)
	for minute := 0; count < int64(*wantedRows); minute++ {
		at, drawn := rows.Start.Add(time.Duration(minute)*time.Minute), make([]aggregate.Row, hosts*draws)
		for i := range drawn {
			host := i / draws
			drawn[i] = aggregate.Row{
				Time: at.UnixMicro(), Series: series[host], Stack: stacks[host%services][random.IntN(len(samples))],
				Unwind: aggregate.Complete, Counts: aggregate.Counts{Samples: 1, Value: int64(time.Second / 19)},
			}
		}
		count += commit(b, bucket, at, drawn)
	}
}

func commit(b *testing.B, bucket store.Bucket, at time.Time, drawn []aggregate.Row) (count int64) {
	tally, date := aggregate.NewTally(), at.Truncate(24*time.Hour)
	tally.Add(drawn, nil)
	records := slices.Collect(tally.Samples(date))
	for _, record := range records {
		count += record.NumRows()
	}
	check(b, bucket.Write(b.Context(), archive.Samples.Key(date, at.Format("1504")), func(w io.Writer) error {
		return sinks.WriteSamples(w, slices.Values(records))
	}))
	return count
}

// renamed makes another program of the same shape.
func renamed(stacks []aggregate.Stack, prefix string) (result []aggregate.Stack) {
	known := map[*aggregate.Location]*aggregate.Location{}
	for _, stack := range stacks {
		locations := slices.Clone(stack.Locations)
		for i, location := range locations {
			if known[location] == nil {
				changed := *location
				changed.Frames = slices.Clone(location.Frames)
				for j := range changed.Frames {
					changed.Frames[j].Function = prefix + changed.Frames[j].Function
					if location.Named() {
						changed.Frames[j].SystemName = prefix + changed.Frames[j].SystemName
					}
				}
				known[location] = aggregate.NewLocation(changed)
			}
			locations[i] = known[location]
		}
		result = append(result, aggregate.NewStack(locations))
	}
	return result
}

// BenchmarkPprofMerge merges 200 profiles of 1,000 stacks each, drawn from the Go compiler's own.
// They come a minute apart, so each lies in a Parquet file of its own until the day is rolled up.
func BenchmarkPprofMerge(b *testing.B) {
	const profiles, stacksEach = 200, 1000
	program, folder := build(b), workFolder(b)
	inputs, minutes, rolled := filepath.Join(folder, "inputs"), filepath.Join(folder, "minutes"), filepath.Join(folder, "rolled")
	if !exists(rolled) {
		pool, random := compilerProfile(b), rand.New(rand.NewPCG(3, 4))
		check(b, os.MkdirAll(inputs, 0o777))
		for i := range profiles {
			p := pool.Copy()
			random.Shuffle(len(p.Sample), func(i, j int) { p.Sample[i], p.Sample[j] = p.Sample[j], p.Sample[i] })
			p.Sample, p.TimeNanos = p.Sample[:stacksEach], rows.Start.Add(time.Duration(i)*time.Minute).UnixNano()
			var encoded bytes.Buffer
			check(b, p.Compact().Write(&encoded))
			input := filepath.Join(inputs, fmt.Sprintf("%03d.pb.gz", i))
			check(b, os.WriteFile(input, encoded.Bytes(), 0o666))
		}
		testenv.Run(b, folder, program, "run", inputs, "--store", rolled, "--cache", filepath.Join(folder, "cache"))
		splitByMinute(b, store.Folder(rolled), store.Folder(minutes))
		rows.RollUp(b, store.Folder(rolled), rows.Start)
	}
	files, err := filepath.Glob(filepath.Join(inputs, "*.pb.gz"))
	check(b, err)
	// The tool is run by its path, so that the go command's own start is not counted.
	pprof := strings.TrimSpace(testenv.Run(b, "", "go", "tool", "-n", "pprof"))
	ours := func(location string) []string {
		return []string{program, "query", "--store", location, "--format", "pprof"}
	}
	costs := measure(b, append([]string{pprof, "-proto", "-symbolize=none"}, files...), ours(minutes), ours(rolled))
	for i, name := range []string{"200 profiles from 200 minute files", "200 profiles from the roll-up"} {
		if want := byStack(b, costs[0].output); len(want) < stacksEach/2 || !maps.Equal(byStack(b, costs[i+1].output), want) {
			b.Fatal("fleetprof and pprof differ")
		}
		report(b, name, "pprof", costs[i+1], costs[0])
	}
}

// compilerProfile returns 2,267 distinct stacks of the profile that Go's compiler is optimized with.
func compilerProfile(b *testing.B) *profile.Profile {
	const poolStacks = 2267
	data, err := os.ReadFile(filepath.Join(strings.TrimSpace(testenv.Run(b, "", "go", "env", "GOROOT")), "src", "cmd", "compile", "default.pgo"))
	check(b, err)
	pool, err := profile.ParseData(data)
	check(b, err)
	rand.New(rand.NewPCG(5, 6)).Shuffle(len(pool.Sample), func(i, j int) { pool.Sample[i], pool.Sample[j] = pool.Sample[j], pool.Sample[i] })
	pool.Sample, pool.DurationNanos = pool.Sample[:poolStacks], int64(10*time.Second)
	return pool.Compact()
}

// splitByMinute stores rows as a worker that commits each minute would.
func splitByMinute(b *testing.B, from, to store.Bucket) {
	var decoder aggregate.Decoder
	minutes := map[int64][]aggregate.Row{}
	check(b, archive.ScanGroups(b.Context(), from, archive.Request{Table: archive.Samples, ByMinute: true}, func(group *archive.Group) error {
		record, err := group.Record()
		if err != nil {
			return err
		}
		for row := range decoder.Samples(record) {
			minutes[row.Time] = append(minutes[row.Time], *row)
		}
		return nil
	}))
	for minute, drawn := range minutes {
		commit(b, to, time.UnixMicro(minute).UTC(), drawn)
	}
}

// byStack sums a profile by the functions and lines of its stacks.
func byStack(b *testing.B, encoded []byte) map[string][2]int64 {
	p, err := profile.ParseData(encoded)
	check(b, err)
	sums := map[string][2]int64{}
	for _, sample := range p.Sample {
		var key strings.Builder
		for _, location := range sample.Location {
			for _, line := range location.Line {
				fmt.Fprintf(&key, "%s:%d;", line.Function.Name, line.Line)
			}
		}
		if key.Len() == 0 { // The store gives a sample without a stack one frame.
			key.WriteString("[unknown]:0;")
		}
		sum := sums[key.String()]
		sums[key.String()] = [2]int64{sum[0] + sample.Value[0], sum[1] + sample.Value[1]}
	}
	return sums
}

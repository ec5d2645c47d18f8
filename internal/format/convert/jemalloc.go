package convert

import (
	"cmp"
	"errors"
	"fmt"
	"math"
	"path"
	"regexp"
	"slices"
	"strconv"
	"strings"

	"github.com/google/pprof/profile"
)

// The form of a dump is in jemalloc(3), under HEAP PROFILE FORMAT. jeprof --raw puts a table of symbols before it.
var (
	jemallocStart  = regexp.MustCompile(`^\s*(heap_v2/\d+\s*\n|--- symbol\s*\n)`)
	jemallocCounts = regexp.MustCompile(`^t\*:\s*(\d+):\s*(\d+)\s*\[\s*(\d+):\s*(\d+)\s*\]`)
	jemallocThread = regexp.MustCompile(`^(t\d+|f):`)
	procMapsLine   = regexp.MustCompile(`^([0-9a-f]{1,16})-([0-9a-f]{1,16})\s+..x.\s+([0-9a-f]{1,16})\s+\S+\s+\d+\s+(\S.*)$`)
	// jeprof puts its start after a function's name.
	jeprofSuffix  = regexp.MustCompile(`(<[0-9a-f]{8,16}>|\[inline\])+$`)
	sharedLibrary = regexp.MustCompile(`\.so($|[. ])|^\[`)
)

// jemallocFrames are the allocator's entry points. Each is dropped with all that it calls.
const jemallocFrames = `(_rjem_)?(je_)?(malloc|calloc|realloc|mallocx|rallocx|xallocx|posix_memalign|aligned_alloc|memalign|valloc|malloc_default|prof_backtrace.*|prof_tctx_create)` +
	`|operator new(\[\])?|newImpl<.*|fallback_impl<.*|fallbackNewImpl<.*`

// jemallocDump is a heap dump on its way to a pprof.
type jemallocDump struct {
	profile.Profile
	// locations is by return address, and symbols by the address that jeprof looked up.
	locations map[uint64]*profile.Location
	symbols   map[uint64]string
	// stack is the one whose counts come next.
	stack   []*profile.Location
	section jemallocSection
}

type jemallocSection int

const (
	inSymbols jemallocSection = iota
	inStacks
	inMappings
)

// parseJemalloc reads a heap_v2 dump, with its counts scaled up from the sampled allocations to all.
func (t *Target) parseJemalloc(text string) (*profile.Profile, error) {
	d, number := &jemallocDump{locations: map[uint64]*profile.Location{}, symbols: map[uint64]string{}}, 0
	for line := range strings.Lines(text) {
		number++
		if !d.take(strings.TrimSpace(line)) && strings.HasSuffix(line, "\n") {
			return nil, fmt.Errorf("line %d does not belong in a jemalloc heap dump: %.80q; dump the heap again", number, strings.TrimSpace(line))
		}
		if err := t.checkEntries(len(d.Sample) + len(d.locations) + len(d.symbols) + len(d.Mapping)); err != nil {
			return nil, err
		}
	}
	if d.section == inSymbols {
		return nil, errors.New("this is the output of pprof --raw or jeprof --raw, with no heap_v2 dump in it; give the profile that it was made from")
	}
	if d.section != inMappings && len(d.symbols) == 0 {
		t.warn("the jemalloc dump ends before MAPPED_LIBRARIES, so it may be cut short, and its frames cannot be named")
	}
	d.placeLocations()
	d.dropLibraryFrames()
	d.setTypes()
	return &d.Profile, nil
}

// take reports whether a line can stand where it does.
func (d *jemallocDump) take(line string) bool {
	switch {
	case line == "", strings.HasPrefix(line, "#"):
	case d.section == inSymbols:
		if period, ok := strings.CutPrefix(line, "heap_v2/"); ok {
			n, err := strconv.ParseUint(period, 10, 63)
			d.Period, d.section = int64(n), inStacks
			return err == nil
		}
		word, name, _ := strings.Cut(line, " ")
		if address, err := strconv.ParseUint(word, 0, 64); err == nil && !strings.HasPrefix(name, "0x") {
			d.symbols[address] = name
		}
	case d.section == inMappings:
		d.addMapping(line)
	case line == "MAPPED_LIBRARIES:":
		d.section = inMappings
	case line[0] == '@':
		return d.beginStack(line[1:])
	case !jemallocThread.MatchString(line): // Threads only divide up what t* gives.
		return d.addCounts(line)
	}
	return true
}

func (d *jemallocDump) beginStack(addresses string) bool {
	d.stack = []*profile.Location{}
	for word := range strings.FieldsSeq(addresses) {
		address, err := strconv.ParseUint(word, 0, 64)
		if err != nil {
			return false
		}
		if d.locations[address] == nil { // All are return addresses, the first too.
			d.locations[address] = &profile.Location{Address: max(address, 1) - 1}
			d.Location = append(d.Location, d.locations[address])
		}
		d.stack = append(d.stack, d.locations[address])
	}
	return true
}

func (d *jemallocDump) addCounts(line string) bool {
	match := jemallocCounts.FindStringSubmatch(line)
	if match == nil {
		return false
	}
	var numbers [4]int64
	for i := range numbers {
		var err error
		if numbers[i], err = strconv.ParseInt(match[i+1], 10, 64); err != nil {
			return false
		}
	}
	if d.stack != nil { // Before the first stack stands the total.
		values := slices.Concat(unsample(numbers[0], numbers[1], d.Period), unsample(numbers[2], numbers[3], d.Period))
		d.Sample, d.stack = append(d.Sample, &profile.Sample{Location: d.stack, Value: values}), nil
	}
	return true
}

// unsample estimates all objects and bytes. An allocation of s bytes is sampled with the probability 1 - exp(-s/period).
func unsample(objects, bytes, period int64) []int64 {
	if objects == 0 || bytes == 0 || period <= 1 {
		return []int64{objects, bytes}
	}
	probability := -math.Expm1(-float64(bytes) / float64(objects) / float64(period))
	estimate := func(n int64) int64 { return int64(min(math.Round(float64(n)/probability), 1<<62)) }
	return []int64{estimate(objects), estimate(bytes)}
}

// addMapping takes a line of /proc/PID/maps, if it is a file's code.
func (d *jemallocDump) addMapping(line string) {
	if match := procMapsLine.FindStringSubmatch(line); match != nil {
		number := func(i int) uint64 {
			n, _ := strconv.ParseUint(match[i], 16, 64) // The pattern admits only what fits.
			return n
		}
		d.Mapping = append(d.Mapping, &profile.Mapping{Start: number(1), Limit: number(2), Offset: number(3), File: match[4]})
	}
}

// placeLocations gives each location its mapping or its names, and puts the program's mapping first.
func (d *jemallocDump) placeLocations() {
	slices.SortFunc(d.Mapping, func(a, b *profile.Mapping) int { return cmp.Compare(a.Start, b.Start) })
	for _, location := range d.Location {
		after, _ := slices.BinarySearchFunc(d.Mapping, location.Address+1, func(m *profile.Mapping, address uint64) int { return cmp.Compare(m.Start, address) })
		if after > 0 && location.Address < d.Mapping[after-1].Limit {
			location.Mapping = d.Mapping[after-1]
		}
		// jeprof joins inlined functions by "--", outermost first, and does not step back from a leaf.
		if names := cmp.Or(d.symbols[location.Address], d.symbols[location.Address+1]); names != "" {
			for _, name := range slices.Backward(strings.SplitN(names, "--", maxAttributes)) {
				location.Line = append(location.Line, profile.Line{Function: &profile.Function{Name: jeprofSuffix.ReplaceAllString(name, "")}})
			}
		}
	}
	if i := slices.IndexFunc(d.Mapping, func(m *profile.Mapping) bool { return !sharedLibrary.MatchString(m.File) }); i > 0 {
		d.Mapping[0], d.Mapping[i] = d.Mapping[i], d.Mapping[0]
	}
}

// dropLibraryFrames takes the frames in libjemalloc off each stack's end. In a stripped library they have no names to be dropped by.
func (d *jemallocDump) dropLibraryFrames() {
	inLibrary := map[*profile.Mapping]bool{}
	for _, m := range d.Mapping {
		inLibrary[m] = strings.HasPrefix(path.Base(m.File), "libjemalloc")
	}
	for _, sample := range d.Sample {
		for len(sample.Location) > 1 && inLibrary[sample.Location[0].Mapping] {
			sample.Location = sample.Location[1:]
		}
	}
}

// setTypes leaves out the allocations since the start, unless prof_accum counted them.
func (d *jemallocDump) setTypes() {
	d.PeriodType, d.DropFrames = &profile.ValueType{Type: "space", Unit: "bytes"}, jemallocFrames
	d.SampleType = []*profile.ValueType{{Type: "inuse_objects", Unit: "count"}, {Type: "inuse_space", Unit: "bytes"}}
	if slices.ContainsFunc(d.Sample, func(s *profile.Sample) bool { return s.Value[2] != 0 }) {
		d.SampleType = append(d.SampleType, &profile.ValueType{Type: "alloc_objects", Unit: "count"}, &profile.ValueType{Type: "alloc_space", Unit: "bytes"})
	}
	for _, sample := range d.Sample {
		sample.Value = sample.Value[:len(d.SampleType)]
	}
}

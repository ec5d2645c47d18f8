// Package dwarf owns the reading of DWARF 2 to 5 into an index: functions, inlined calls and lines.
//
// It exists beside debug/dwarf because it decodes only the entries and attributes that names need,
// reads units in parallel, and follows references into supplementary and split files.
package dwarf

import (
	"cmp"
	"fmt"
	"runtime"
	"slices"
	"sync"
	"sync/atomic"

	"github.com/fleetprof/fleetprof/internal/elfimage"
	"github.com/fleetprof/fleetprof/internal/machine"
	"github.com/fleetprof/fleetprof/symbolize/internal/index"
)

// A file may ask for this many times its own size in work on data that its entries share.
const (
	maxWorkFactor = 64
	minWorkBytes  = 16 << 20
)

// Input is a file with DWARF, and the files that it refers to.
type Input struct {
	Image *elfimage.Image
	// Supplement is nil if there is none, or if it is absent.
	Supplement *elfimage.Image
	// Splits are .dwo and .dwp files.
	Splits []*elfimage.Image
	// Spare is 0 for the best file, and counts up for those that only fill the gaps of a damaged one.
	Spare uint8
}

// Outcome tells what indexing met.
type Outcome struct {
	// Problems are the faults, each of which cost only a part.
	Problems []error
	// HasGo means that Go code is described.
	HasGo bool
}

// job is what the workers on one file share.
type job struct {
	Input
	builder     *index.Builder
	code        elfimage.Code
	addressMask uint64
	splits      map[uint64]*header
	budget      atomic.Int64
	sawGo       atomic.Bool
}

// Index adds a file's functions to a builder.
func Index(builder *index.Builder, input Input) Outcome {
	var problems []error
	note := func(what string, err error) {
		if err != nil {
			problems = append(problems, fmt.Errorf("damaged DWARF%s: %w", what, err))
		}
	}
	j := &job{Input: input, builder: builder, code: input.Image.Code(), addressMask: ^uint64(0), splits: map[uint64]*header{}}
	j.addressMask &^= machine.ThumbBit(input.Image.Machine) // Assemblers leave it in.
	main, err := load(input.Image)
	note("", err)
	j.allow(main)
	if input.Supplement != nil {
		main.supplement, err = load(input.Supplement)
		note(" in its supplementary file", err)
		j.allow(main.supplement)
	}
	var splitErr error
	for _, image := range input.Splits {
		splitErr = cmp.Or(splitErr, j.addSplits(image))
	}
	note(" in a .dwo or .dwp file", splitErr)
	note("", j.indexUnits(main.headers))
	return Outcome{problems, j.sawGo.Load()}
}

func (j *job) allow(f *file) {
	j.budget.Add(minWorkBytes)
	for _, data := range f.sections {
		j.budget.Add(maxWorkFactor * int64(len(data)))
	}
}

// isLive tells code from what the linker dropped. That keeps its DWARF, with addresses
// from 0, 1 or all ones, and may be long enough to cover real code.
func (j *job) isLive(r index.Range) bool {
	_, startsInCode := j.code.End(r.Start)
	_, endsInCode := j.code.End(r.End - 1)
	return r.Start < r.End && startsInCode && endsInCode
}

// indexUnits returns the first fault, and how many units had one.
func (j *job) indexUnits(headers []header) error {
	faults := make([]error, len(headers))
	var next atomic.Int64
	var group sync.WaitGroup
	for range min(runtime.GOMAXPROCS(0), len(headers)) {
		group.Go(func() {
			w := &worker{job: j, cache: newUnitCache(&j.budget), encoder: j.builder.NewEncoder(), origins: map[reference]*function{}}
			for i := int(next.Add(1)) - 1; i < len(headers); i = int(next.Add(1)) - 1 {
				faults[i] = w.indexUnit(&headers[i], i)
			}
		})
	}
	group.Wait()
	first := slices.IndexFunc(faults, func(err error) bool { return err != nil })
	if first < 0 {
		return nil
	}
	cause := faults[first]
	count := len(slices.DeleteFunc(faults, func(err error) bool { return err == nil }))
	return fmt.Errorf("%d of %d units, first the one at %#x: %w", count, len(headers), headers[first].start, cause)
}

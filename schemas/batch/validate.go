package batch

import (
	"errors"
	"fmt"
	"math"
	"slices"
	"strings"
)

// Validate checks the version, the limits, and every index and length of b.
// The bytes of a state are checked when [State.Decode] reads them.
func (b *Batch) Validate() error {
	if b.GetVersion() != Version {
		return fmt.Errorf("%w %d: this release reads version %d; upgrade the workers before the producers", ErrVersion, b.GetVersion(), Version)
	}
	for _, check := range []func() error{b.checkIdentity, b.checkSeries, b.checkBinaries, b.checkSpaces, b.checkLocations, b.checkRuntimeSites, b.checkSamples} {
		if err := check(); err != nil {
			return fmt.Errorf("invalid batch: %w", err)
		}
	}
	return b.checkExpansion()
}

func (b *Batch) checkIdentity() error {
	if len(b.Producer) != ProducerBytes {
		return fmt.Errorf("the producer's identity has %d bytes, want %d", len(b.Producer), ProducerBytes)
	}
	if b.FirstOrdinal > math.MaxInt64 {
		return fmt.Errorf("ordinal %d is out of range", b.FirstOrdinal)
	}
	return nil
}

func (b *Batch) checkSeries() error {
	for i, series := range b.Series {
		if series.GetEvent() == "" {
			return fmt.Errorf("series %d names no event", i)
		}
		if Kind_name[int32(series.Kind)] == "" {
			return fmt.Errorf("series %d has unknown kind %d", i, series.Kind)
		}
		if n := max(len(series.Labels), len(series.NumericLabels)); n > MaxLabels {
			return fmt.Errorf("series %d has %d labels, limit %d", i, n, MaxLabels)
		}
		longest := max(len(series.Service), len(series.Host), len(series.Process), len(series.Event), len(series.Unit))
		for key, value := range series.Labels {
			longest = max(longest, len(key), len(value))
		}
		for _, label := range series.NumericLabels {
			longest = max(longest, len(label.GetKey()), len(label.GetUnit()))
		}
		if longest > MaxLabelBytes {
			return fmt.Errorf("series %d has a label or name of %d bytes, limit %d", i, longest, MaxLabelBytes)
		}
	}
	return nil
}

func (b *Batch) checkBinaries() error {
	for i, binary := range b.Binaries {
		if id := binary.GetBuildId(); len(id) > 2*MaxBuildIDBytes || len(id)%2 != 0 || strings.Trim(id, "0123456789abcdef") != "" {
			return fmt.Errorf("binary %d: build ID %.64q is not up to %d bytes in lower-case hexadecimal", i, id, MaxBuildIDBytes)
		}
		if anchor := binary.GetAnchor(); len(anchor) > MaxLabelBytes {
			return fmt.Errorf("binary %d: its anchor has %d bytes, limit %d", i, len(anchor), MaxLabelBytes)
		}
		if !ascending(binary.GetSymbols()) {
			return fmt.Errorf("binary %d: symbols are empty, overlap or are out of order", i)
		}
	}
	return nil
}

func (b *Batch) checkSpaces() error {
	for i, space := range b.Spaces {
		if !ascending(space.GetMappings()) {
			return fmt.Errorf("space %d: mappings are empty, overlap or are out of order", i)
		}
		for _, mapping := range space.GetMappings() {
			if uint64(mapping.Binary) >= uint64(len(b.Binaries)) {
				return fmt.Errorf("space %d maps binary %d of %d", i, mapping.Binary, len(b.Binaries))
			}
		}
	}
	return nil
}

func ascending[R interface {
	GetStart() uint64
	GetLimit() uint64
}](ranges []R) bool {
	var end uint64
	for _, r := range ranges {
		if r.GetStart() < end || r.GetLimit() <= r.GetStart() {
			return false
		}
		end = r.GetLimit()
	}
	return true
}

func (b *Batch) checkLocations() error {
	for i, location := range b.Locations {
		if location == nil {
			return fmt.Errorf("location %d is nil", i)
		}
		if location.Binary != nil && uint64(*location.Binary) >= uint64(len(b.Binaries)) {
			return fmt.Errorf("location %d lies in binary %d of %d", i, *location.Binary, len(b.Binaries))
		}
		if len(location.Lines) > MaxInlineDepth {
			return fmt.Errorf("location %d has %d lines, limit %d", i, len(location.Lines), MaxInlineDepth)
		}
	}
	return nil
}

// checkRuntimeSites lets an unknown anchor pass. It fits no frame, so a later release may add one.
func (b *Batch) checkRuntimeSites() error {
	for i, site := range b.RuntimeSites {
		switch rule := site.GetRule(); {
		case site == nil:
			return fmt.Errorf("runtime site %d is nil", i)
		case site.Limit != 0 && site.Limit <= site.Start:
			return fmt.Errorf("runtime site %d ends at %#x, which is not above its start %#x", i, site.Limit, site.Start)
		case site.Location != nil && uint64(*site.Location) >= uint64(len(b.Locations)):
			return fmt.Errorf("runtime site %d refers to location %d of %d", i, *site.Location, len(b.Locations))
		case rule == nil:
		case rule.StackPointer == nil || rule.ReturnAddress == nil:
			return fmt.Errorf("runtime site %d has a rule that lacks the stack pointer or the return address", i)
		case max(rule.StackPointer.Register, rule.ReturnAddress.Register, rule.FramePointer.GetRegister()) > RegisterVG:
			return fmt.Errorf("runtime site %d has a rule with a register above %d", i, RegisterVG)
		}
	}
	return nil
}

func (b *Batch) checkSamples() error {
	s := b.Samples
	n := len(s.GetSeries())
	if n == 0 {
		return errors.New("it has no samples")
	}
	if n > MaxSamples {
		return fmt.Errorf("%w: %d samples, limit %d", ErrTooLarge, n, MaxSamples)
	}
	if i := slices.IndexFunc(s.Counts, func(count int64) bool { return count < 0 }); i >= 0 {
		return fmt.Errorf("sample %d has the negative count %d", i, s.Counts[i])
	}
	hasAddresses := len(s.Chains)+len(s.States)+len(s.Branches)+len(s.Edges) > 0
	for _, column := range []struct {
		name     string
		length   int
		required bool
	}{
		{"time_deltas", len(s.TimeDeltas), true},
		{"values", len(s.Values), true},
		{"spaces", len(s.Spaces), hasAddresses},
		{"counts", len(s.Counts), false},
		{"kernel_depths", len(s.KernelDepths), false},
		{"user_depths", len(s.UserDepths), false},
		{"state_sizes", len(s.StateSizes), false},
		{"earlier_sizes", len(s.EarlierSizes), false},
		{"branch_counts", len(s.BranchCounts), false},
		{"edge_counts", len(s.EdgeCounts), false},
		{"location_depths", len(s.LocationDepths), false},
		{"runtime_depths", len(s.RuntimeDepths), false},
		{"snapshots", len(s.Snapshots), false},
		{"lost", len(s.Lost), false},
		{"leaf_only", len(s.LeafOnly), false},
	} {
		if column.length != n && (column.required || column.length != 0) {
			return fmt.Errorf("column %s has %d entries for %d samples", column.name, column.length, n)
		}
	}
	for _, err := range []error{
		checkIndexes("series", s.Series, len(b.Series)),
		checkIndexes("spaces", s.Spaces, len(b.Spaces)),
		checkIndexes("locations", s.Locations, len(b.Locations)),
		checkIndexes("runtime_sites", s.RuntimeSites, len(b.RuntimeSites)),
		checkRuns("chains", len(s.Chains), 1, MaxDepth, s.KernelDepths, s.UserDepths),
		checkRuns("states", len(s.States), 1, MaxDecodedBytes, s.StateSizes),
		checkRuns("earlier_words", len(s.EarlierWords), 1, MaxStackBytes, s.EarlierSizes),
		checkRuns("branches", len(s.Branches), 2, MaxDepth, s.BranchCounts),
		checkRuns("edges", len(s.Edges), 4, MaxDepth, s.EdgeCounts),
		checkRuns("locations", len(s.Locations), 1, MaxDepth, s.LocationDepths),
		checkRuns("runtime_sites", len(s.RuntimeSites), 1, MaxDepth, s.RuntimeDepths),
		checkRuns("runtime_anchors", len(s.RuntimeAnchors), 1, MaxDepth, s.RuntimeDepths),
	} {
		if err != nil {
			return err
		}
	}
	return nil
}

func checkIndexes(column string, indexes []uint32, size int) error {
	for _, index := range indexes {
		if uint64(index) >= uint64(size) {
			return fmt.Errorf("column %s refers to entry %d of %d", column, index, size)
		}
	}
	return nil
}

// checkRuns checks that the runs which lengths describe fill a column exactly.
func checkRuns(column string, size int, width uint64, limit uint32, lengths ...[]uint32) error {
	var total uint64
	for _, runs := range lengths {
		for _, length := range runs {
			if length > limit {
				return fmt.Errorf("a sample has %d entries of %s, limit %d", length, column, limit)
			}
			total += uint64(length) * width
		}
	}
	if total != uint64(size) {
		return fmt.Errorf("column %s has %d entries, but its samples claim %d", column, size, total)
	}
	return nil
}

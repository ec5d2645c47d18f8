package derive

import (
	"cmp"
	"context"
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/apache/arrow/go/v17/arrow"

	"github.com/fleetprof/fleetprof/aggregate"
	"github.com/fleetprof/fleetprof/internal/autofdo/kernel"
	"github.com/fleetprof/fleetprof/internal/format/eventname"
	"github.com/fleetprof/fleetprof/symbolize"
)

// maxListed bounds the binaries that a message names.
const maxListed = 5

// Wanted picks out one program.
type Wanted struct {
	// Name is a file name, a path on the hosts or a build ID.
	Name string
	// BuildID, if set, wants exactly that build. Name then serves only to explain its absence.
	BuildID string
}

func (w Wanted) matches(path, buildID string) bool {
	if w.BuildID != "" {
		return sameID(w.BuildID, buildID)
	}
	return w.Name == path || w.Name == BinaryName(path) || w.Name == kernel.MappedPath && BinaryName(path) == kernel.Image || sameID(strings.ToLower(w.Name), buildID)
}

// sameID allows for perf, which cuts a build ID to 20 bytes or pads it with zeros.
func sameID(own, recorded string) bool {
	const digits = 40
	return own == recorded || own != "" && (own + strings.Repeat("0", digits))[:digits] == recorded
}

// AddWanted counts a record's rows of one program. Of other binaries it remembers only enough to name them in an error.
func (c *Counts) AddWanted(record arrow.Record, wanted Wanted) {
	if c.others == nil {
		c.others = map[buildKey]int64{}
	}
	c.add(record, func(row *aggregate.CodeRow) bool {
		keep := wanted.matches(row.Binary, row.BuildID)
		if !keep && (row.Kind == aggregate.CodeSample || row.Kind == aggregate.CodeRange && row.Series.Event == eventname.BranchTrace) {
			c.others[buildKey{BinaryName(row.Binary), row.BuildID}] += row.Samples
		}
		return keep
	})
}

// Derive makes the profile of the one program that [Counts.AddWanted] has counted.
func (c *Counts) Derive(ctx context.Context, symbolizer *symbolize.Symbolizer, wanted Wanted, options Options) (*Result, error) {
	builds := c.Builds()
	if !slices.ContainsFunc(builds, func(b *Build) bool { return b.Samples() > 0 }) {
		return nil, c.explainAbsence(wanted)
	}
	if slices.ContainsFunc(builds, func(b *Build) bool { return b.BuildID != builds[0].BuildID }) {
		programs, err := Programs(ctx, symbolizer, builds)
		if err != nil {
			return nil, err
		}
		if len(programs) > 1 {
			var choices []string
			for _, program := range programs[:min(len(programs), maxListed)] {
				choices = append(choices, fmt.Sprintf("%s (%s, build ID %s)", program.Builds[0].Path, program.Arch, program.Builds[0].BuildID))
			}
			return nil, fmt.Errorf("%d programs or architectures have that name: %s; give a file, a path or a build ID, or narrow the rows with --select",
				len(programs), strings.Join(choices, ", "))
		}
	}
	return Derive(ctx, symbolizer, builds, options)
}

func (c *Counts) explainAbsence(wanted Wanted) error {
	others := slices.SortedFunc(maps.Keys(c.others), func(a, b buildKey) int {
		return cmp.Or(cmp.Compare(c.others[b], c.others[a]), cmp.Compare(a.name, b.name), cmp.Compare(a.buildID, b.buildID))
	})
	var listed []string
	for _, other := range others {
		if wanted.BuildID != "" && other.name == BinaryName(wanted.Name) {
			return fmt.Errorf("it has build ID %s, but the samples are of another build ID, %s; give the file that was sampled, or add --by-name",
				wanted.BuildID, other.buildID)
		}
		if len(listed) < maxListed {
			listed = append(listed, fmt.Sprintf("%s (%d, build ID %s)", other.name, c.others[other], other.buildID))
		}
	}
	if kernel.IsName(BinaryName(wanted.Name)) && !slices.ContainsFunc(others, func(other buildKey) bool { return kernel.IsName(other.name) }) {
		return errKernelNotCounted
	}
	if len(listed) == 0 {
		return fmt.Errorf("%w, or in any other binary with a build ID", ErrNoSamples)
	}
	return fmt.Errorf("%w; they fell in %s", ErrNoSamples, strings.Join(listed, ", "))
}

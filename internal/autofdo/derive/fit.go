package derive

import (
	"cmp"
	"context"
	"maps"
	"slices"

	"github.com/fleetprof/fleetprof/sinks/afdo"
	"github.com/fleetprof/fleetprof/symbolize"
)

// Fit says how well counts suit a build. It is part of the published manifests.
type Fit struct {
	BuildID string `json:"build_id"`
	// Share is the part of all counts that lie on the code which they were counted on.
	Share float64 `json:"share"`
	// Stale has the functions that hold the other counts, most first.
	Stale []StaleFunction `json:"stale"`
}

// StaleFunction is a function with counts that do not suit a build.
type StaleFunction struct {
	Name   string    `json:"name"`
	File   string    `json:"file,omitempty"`
	Reason Staleness `json:"reason"`
	// Share is the part of all counts that it loses.
	Share float64 `json:"share"`
}

// Staleness is why counts do not suit a build.
type Staleness string

// The reasons.
const (
	Moved     Staleness = "moved"     // the lines are at another distance from the function's name
	Edited    Staleness = "edited"    // some of its lines are gone
	Rewritten Staleness = "rewritten" // too little of the function is found again
	Missing   Staleness = "missing"   // the build has no such function
)

// losses adds up the counts that find no place in a build.
type losses struct {
	// moving counts as lost what would have to be moved, as it is to a compiler.
	moving     bool
	total      float64
	byFunction map[afdo.Symbol]map[Staleness]float64
}

func (l *losses) add(symbol afdo.Symbol, reason Staleness, count uint64) {
	if count == 0 {
		return
	}
	if l.byFunction == nil {
		l.byFunction = map[afdo.Symbol]map[Staleness]float64{}
	}
	if l.byFunction[symbol] == nil {
		l.byFunction[symbol] = map[Staleness]float64{}
	}
	l.byFunction[symbol][reason] += float64(count)
}

func (l *losses) fit(buildID string) *Fit {
	fit, total := &Fit{BuildID: buildID, Stale: []StaleFunction{}}, max(l.total, 1)
	var lostInAll float64
	for symbol, reasons := range l.byFunction {
		stale, lost := StaleFunction{Name: symbol.Name, File: symbol.File}, 0.0
		for _, reason := range slices.Sorted(maps.Keys(reasons)) {
			if lost += reasons[reason]; reasons[reason] > reasons[stale.Reason] {
				stale.Reason = reason
			}
		}
		stale.Share, lostInAll = lost/total, lostInAll+lost
		fit.Stale = append(fit.Stale, stale)
	}
	fit.Share = max(1-lostInAll/total, 0)
	slices.SortFunc(fit.Stale, func(a, b StaleFunction) int {
		return cmp.Or(cmp.Compare(b.Share, a.Share), cmp.Compare(a.Name, b.Name), cmp.Compare(a.File, b.File))
	})
	return fit
}

// Refitted is a profile whose counts were moved to the lines of another build.
type Refitted struct {
	Profile *afdo.Profile
	// Share is the part of the counts that found a place.
	Share float64
}

// Check says how much of a profile suits a build as it is. The build need not have been sampled.
func Check(ctx context.Context, symbolizer *symbolize.Symbolizer, profile *afdo.Profile, build *Build) (*Fit, Refitted, error) {
	current, err := outlineOfBuild(ctx, symbolizer, build, profile)
	if err != nil {
		return nil, Refitted{}, err
	}
	c, asItIs, afterMoving := newCarrier(outlineOfProfile(profile), current), losses{moving: true}, losses{}
	c.carry(profile, &asItIs)
	moved := c.carry(profile, &afterMoving)
	return asItIs.fit(build.BuildID), Refitted{moved, afterMoving.fit(build.BuildID).Share}, nil
}

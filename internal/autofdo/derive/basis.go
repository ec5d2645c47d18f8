package derive

import (
	"context"

	"github.com/fleetprof/fleetprof/sinks/afdo"
)

// Samples of a build that was optimized with a profile make a less steady profile than those of a plain build.
// Whatever it inlined is written as inlined, so code grows with each generation, and it moves code between lines.
// So they do not replace counts of a plain build, the basis. They only revise it where the workload has changed.

// minBasisSamples is what plain builds need to be the basis beside optimized ones with more.
const minBasisSamples = 1000

// Previous is the last good profile of a program.
type Previous struct {
	Profile *afdo.Profile
	// Report is nil if only the file is known.
	Report *Report
}

// Basis describes the counts that the samples of optimized builds revised.
type Basis struct {
	// Previous says that they are those of an earlier profile, and not of plain builds among the samples.
	Previous bool `json:"previous"`
	// Optimized says that they too came from an optimized build, since no plain one was ever sampled.
	Optimized bool `json:"optimized"`
	// Samples is how many they were first made from, or 0 if that is unknown.
	Samples int64 `json:"samples"`
	// Revised counts the functions whose counts were changed.
	Revised int `json:"revised"`
}

func (p *Previous) basis() *Basis {
	switch {
	case p.Report == nil:
		return &Basis{Previous: true}
	case p.Report.Basis == nil:
		return &Basis{Previous: true, Optimized: isOptimized(p.Report.Compiler), Samples: p.Report.Used()}
	default:
		return &Basis{Previous: true, Optimized: p.Report.Basis.Optimized, Samples: p.Report.Basis.Samples}
	}
}

// sampled returns the samples in the pool's releases, before any were lost in carrying them over.
func (p *pool) sampled() (samples float64) {
	for _, release := range p.releases {
		samples += release.used
	}
	return samples
}

// isLeaving reports whether the pool had more samples last time, as a release has that slides out of the window.
func (p *pool) isLeaving(published *Report) bool {
	var now, before int64
	for _, release := range p.releases {
		now += release.report.Samples
		if known := published.build(release.build.BuildID); known != nil {
			before += known.Samples
		}
	}
	return now < before
}

// previous returns the last good profile if that is the best basis, or else nil.
func (l *lineage) previous(options Options, plain, optimized *pool) (*Previous, error) {
	plainSuffices := plain.sampled() >= minBasisSamples
	if options.Previous == nil || len(optimized.releases) == 0 || plainSuffices && !plain.isLeaving(options.Published) {
		return nil, nil
	}
	builtWith, _ := profileOf(l.newest.compiler)
	previous, err := options.Previous(l.newest.build, builtWith)
	switch {
	case err != nil:
		return nil, Unavailable{err}
	case previous == nil || previous.Profile.Empty():
		return nil, nil
	case previous.Report != nil && familyOf(previous.Report.Compiler) != familyOf(l.newest.compiler):
		return nil, nil // Its blocks are numbered differently.
	}
	if basis := previous.basis(); basis.Optimized && (plainSuffices || float64(basis.Samples) < optimized.sampled()/2) {
		return nil, nil // It is of no better kind than these samples, and thinner.
	}
	return previous, nil
}

// settle sets the result's counts from the best basis that there is.
func (l *lineage) settle(ctx context.Context, r *Result, previous *Previous, plain, optimized *pool) (err error) {
	var basis *afdo.Profile
	var total float64 // of the basis, before it lost any counts
	switch {
	case previous != nil:
		r.Basis, total = previous.basis(), totalOf(previous.Profile)
		if basis, err = l.carryPrevious(ctx, previous); err != nil {
			return err
		}
		if !r.BranchStacks { // Only those count a zero.
			basis = withoutZeros(basis)
		}
	case len(optimized.releases) > 0 && plain.used > 0 && plain.sampled() >= min(minBasisSamples, optimized.sampled()):
		r.Basis, basis = &Basis{Samples: int64(plain.used)}, plain.Profile(afdo.Gcov3)
		total = totalOf(basis) * plain.sampled() / plain.used
	default:
		r.byFamily = plain.byFamily
		r.add(&optimized.byFamily)
		return nil
	}
	r.Basis.Revised = revise(basis, total, optimized.Profile(afdo.Gcov3), optimized.used)
	r.byFamily[familyOf(r.Compiler)] = *basis
	return nil
}

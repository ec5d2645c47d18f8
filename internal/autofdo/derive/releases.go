package derive

import (
	"cmp"
	"context"
	"errors"
	"math"
	"slices"
	"time"

	"github.com/fleetprof/fleetprof/sinks/afdo"
	"github.com/fleetprof/fleetprof/symbolize"
)

const (
	// FewSamples is a handful: the counts made from less are mostly noise.
	FewSamples = 200
	// maxStaleReported bounds the stale functions in a report.
	maxStaleReported = 20
)

// firstSeen returns when a build was first sampled. A window of samples forgets that, and the last report does not.
func firstSeen(build *Build, published *Report) time.Time {
	first := int64(math.MaxInt64)
	for _, event := range build.events {
		first = min(first, event.firstSeen)
	}
	if known := published.build(build.BuildID); known != nil && !known.FirstSeen.IsZero() {
		first = min(first, known.FirstSeen.UnixMicro())
	}
	return time.UnixMicro(first).UTC()
}

// build returns nil if there is no report, or no such build in it.
func (r *Report) build(id string) *BuildReport {
	if r != nil {
		for _, build := range r.Builds {
			if build != nil && build.BuildID == id {
				return build
			}
		}
	}
	return nil
}

// lineage is the releases of a program, while their counts are brought to the lines of the newest.
type lineage struct {
	symbolizer *symbolize.Symbolizer
	newest     *release
	outline    *outline // of the newest; nil if no counts have to move
	lost       losses
}

// pool is the counts of the plain releases, or of the optimized ones.
type pool struct {
	byFamily
	releases []*release
	used     float64
}

// combine sets the result's counts from those of the releases.
func (r *Result) combine(ctx context.Context, symbolizer *symbolize.Symbolizer, releases []*release, options Options) error {
	l := &lineage{symbolizer: symbolizer, newest: slices.MaxFunc(releases, func(a, b *release) int {
		return cmp.Or(a.report.FirstSeen.Compare(b.report.FirstSeen), cmp.Compare(a.used, b.used))
	})}
	r.Compiler = l.newest.compiler
	var plain, optimized pool
	for _, release := range releases {
		if release.report.Optimized {
			optimized.releases = append(optimized.releases, release)
		} else {
			plain.releases = append(plain.releases, release)
		}
	}
	previous, err := l.previous(options, &plain, &optimized)
	if err != nil {
		return err
	}
	if len(releases) > 1 || previous != nil {
		var profiles []*afdo.Profile
		for _, release := range releases {
			profiles = append(profiles, release.Profile(afdo.Gcov3))
		}
		if previous != nil {
			profiles = append(profiles, previous.Profile)
		}
		if l.outline, err = outlineOfBuild(ctx, symbolizer, l.newest.build, profiles...); err != nil {
			return err
		}
	}
	if err := cmp.Or(l.fill(ctx, &plain), l.fill(ctx, &optimized)); err != nil {
		return err
	}
	if err := l.settle(ctx, r, previous, &plain, &optimized); err != nil {
		return err
	}
	r.Coverage = (plain.used + optimized.used) / float64(max(r.Samples, 1))
	r.Fit = l.lost.fit(l.newest.build.BuildID)
	r.Fit.Stale = r.Fit.Stale[:min(len(r.Fit.Stale), maxStaleReported)]
	return nil
}

// fill adds up the counts of a pool's releases, on the lines of the newest.
func (l *lineage) fill(ctx context.Context, p *pool) error {
	for _, release := range p.releases {
		if release.build.BuildID == l.newest.build.BuildID {
			if l.outline == nil { // It is alone, so nothing else reads or changes its counts.
				p.byFamily = release.byFamily
			} else {
				p.add(&release.byFamily)
			}
			p.used += release.used
			l.lost.total += totalOf(release.Profile(afdo.Gcov3))
			continue
		}
		counted := release.Profile(afdo.Gcov3)
		old, err := outlineOfBuild(ctx, l.symbolizer, release.build, counted, l.newest.Profile(afdo.Gcov3))
		if err != nil {
			return err
		}
		c := newCarrier(old, l.outline)
		// New code would look cold beside code that all releases have counted, so its counts stand in for theirs.
		standIn := slices.Contains(p.releases, l.newest) && l.newest.used >= FewSamples
		var carried byFamily
		for f := range families {
			carried[f] = *c.carry(&release.byFamily[f], &l.lost)
			if standIn {
				addScaled(&p.byFamily[f], c.unknownTo(&l.newest.byFamily[f]), release.used/l.newest.used)
			}
		}
		p.add(&carried)
		p.used += release.used * totalOf(carried.Profile(afdo.Gcov3)) / max(totalOf(counted), 1)
	}
	return nil
}

func (counts *byFamily) add(more *byFamily) {
	for f := range families {
		counts[f].Merge(&more[f], 1)
	}
}

func totalOf(profile *afdo.Profile) (total float64) {
	for _, function := range profile.Functions {
		total += float64(function.Total())
	}
	return total
}

// carryPrevious brings the last good profile to the lines of the newest release.
func (l *lineage) carryPrevious(ctx context.Context, previous *Previous) (*afdo.Profile, error) {
	old := outlineOfProfile(previous.Profile)
	if previous.Report != nil && previous.Report.Fit != nil {
		// The release that it was made for shows more than the profile does, if its binary is still there.
		build := &Build{BuildID: previous.Report.Fit.BuildID, Path: l.newest.build.Path}
		if exact, err := outlineOfBuild(ctx, l.symbolizer, build, previous.Profile); err == nil {
			old = exact
		} else if errors.As(err, new(Unavailable)) {
			return nil, err
		}
	}
	return newCarrier(old, l.outline).carry(previous.Profile, &l.lost), nil
}

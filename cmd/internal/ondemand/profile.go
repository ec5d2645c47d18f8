package ondemand

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"slices"

	"github.com/fleetprof/fleetprof/cmd/internal/query"
	"github.com/fleetprof/fleetprof/cmd/internal/terminal"
	"github.com/fleetprof/fleetprof/internal/autofdo/derive"
	"github.com/fleetprof/fleetprof/internal/autofdo/nightly"
	"github.com/fleetprof/fleetprof/sinks/afdo"
	"github.com/fleetprof/fleetprof/symbolize"
)

// Profile is ready to be written. Its texts may hold any character.
type Profile struct {
	Write func(io.Writer) error
	// Summary says what it was made from, and Notes are further lines for the user.
	Summary string
	Notes   []string
}

// Make derives the profile. A [*query.EmptyError] says why the counts give none.
func (r *Request) Make(ctx context.Context, counts *derive.Counts, symbolizer *symbolize.Symbolizer) (*Profile, error) {
	makeProfile := r.forCompiler
	if r.Format == BOLT {
		makeProfile = r.forBOLT
	}
	profile, err := makeProfile(ctx, counts, symbolizer)
	if err == nil {
		return profile, nil
	}
	transient := errors.As(err, new(derive.Unavailable))
	if err = fmt.Errorf("no profile for %s: %w", r.Wanted.Name, err); transient {
		return nil, err
	}
	return nil, &query.EmptyError{Reason: err.Error()}
}

func (r *Request) forCompiler(ctx context.Context, counts *derive.Counts, symbolizer *symbolize.Symbolizer) (*Profile, error) {
	var basis string
	result, err := counts.Derive(ctx, symbolizer, r.Wanted, derive.Options{
		Event: r.Event,
		Previous: func(newest *derive.Build, builtWith string) (previous *derive.Previous, err error) {
			previous, basis, err = r.previous(ctx, symbolizer, newest, builtWith)
			return previous, err
		},
	})
	if err != nil {
		return nil, err
	}
	format := afdo.Format(r.Format)
	p := &Profile{
		Write: func(w io.Writer) error { return result.Profile(format).Write(w, format) },
		Summary: fmt.Sprintf("%s from %s, %s of them in code with source lines", terminal.Counted(int64(result.Functions), "function"),
			evidence(result.Samples, result.BranchStacks, result.Event), terminal.Percent(result.Used(), result.Samples)),
	}
	for _, build := range result.Builds {
		if build.LeftOut != "" {
			p.note("warning: left out %s of build %s: %s", terminal.Counted(build.Samples, "sample"), build.BuildID, build.LeftOut)
		}
	}
	p.noteBasis(result, basis)
	p.noteThin(result.Used())
	if native := result.NativeFormat(); native != format {
		p.note("warning: the compiler that built this binary reads only --format %s", native)
	}
	return p, nil
}

// previous returns the last good profile and where it lay, or nil.
func (r *Request) previous(ctx context.Context, symbolizer *symbolize.Symbolizer, newest *derive.Build, builtWith string) (_ *derive.Previous, where string, _ error) {
	if r.NoPrevious {
		return nil, "", nil
	}
	if r.FindPrevious != nil {
		if profile, where, err := r.FindPrevious(builtWith); profile != nil || err != nil {
			return &derive.Previous{Profile: profile}, where, err
		}
	}
	if r.Store == nil {
		return nil, "", nil
	}
	previous, key, err := nightly.Previous(ctx, r.Store, symbolizer, newest)
	return previous, "the store's " + key, err
}

func (r *Request) forBOLT(ctx context.Context, counts *derive.Counts, symbolizer *symbolize.Symbolizer) (*Profile, error) {
	result, err := counts.BOLT(ctx, symbolizer, r.Wanted, r.Event)
	if err != nil {
		return nil, err
	}
	p := &Profile{
		Write: result.Write,
		Summary: fmt.Sprintf("%s from %s, %s of them in known code", terminal.Counted(int64(result.Edges()), "edge"),
			evidence(result.Samples, result.BranchStacks, result.Event), terminal.Percent(result.Used, result.Samples)),
	}
	p.noteThin(result.Used)
	if result.LacksRelocations {
		p.note("warning: BOLT can move functions only in a binary that was linked with -Wl,--emit-relocs")
	}
	return p, nil
}

func evidence(samples int64, branchStacks bool, event string) string {
	kind := "plain"
	if branchStacks {
		kind = "branch-stack"
	}
	return terminal.Counted(samples, kind+" sample") + " of " + event
}

func (p *Profile) note(format string, args ...any) {
	p.Notes = append(p.Notes, fmt.Sprintf(format, args...))
}

func (p *Profile) noteThin(samples int64) {
	if samples < nightly.DefaultMinSamples {
		p.note("warning: under %d samples may make code slower; record for longer", nightly.DefaultMinSamples)
	}
}

func (p *Profile) noteBasis(r *derive.Result, previous string) {
	if r.Basis != nil {
		basis := "the plain builds"
		if r.Basis.Previous {
			basis = cmp.Or(previous, basis)
		}
		p.note("Kept the counts of %s, and revised %s by the samples of the optimized build.", basis, terminal.Counted(int64(r.Basis.Revised), "function"))
	}
	optimized := slices.ContainsFunc(r.Builds, func(b *derive.BuildReport) bool { return b.Optimized })
	if optimized && (r.Basis == nil || r.Basis.Optimized) {
		p.note("warning: these counts are of a build that was optimized with a profile, and may make code slower; give that profile as --previous, or sample a plain build")
	}
	if r.Fit.Share < MinFitPercent/100.0 {
		p.note("warning: only %.1f%% of the counts could be carried over to build %s", 100*r.Fit.Share, r.Fit.BuildID)
	}
}

// MinFitPercent is the share of its counts that a profile should keep in the build that it is for.
const MinFitPercent = 90

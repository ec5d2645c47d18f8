package derive

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"time"

	"github.com/fleetprof/fleetprof/aggregate"
	"github.com/fleetprof/fleetprof/sinks/afdo"
	"github.com/fleetprof/fleetprof/symbolize"
)

// The usual reasons why a binary has no profile.
var (
	ErrNoSamples = errors.New("no samples fell in it")
	ErrNoDWARF   = errors.New("it has no DWARF; build it with -g1 or more, or supply its debug file")
	errNoCode    = errors.New("only its debug file was found; supply the binary too")
	errNoLines   = errors.New("no sample fell in code that has line tables; build that code with -g1 or more")
)

// Unavailable is a transient failure, such as a store that cannot be reached.
// Any other error of this package says that the data cannot give a profile.
type Unavailable struct{ error }

func (u Unavailable) Unwrap() error { return u.error }

// Report says what a profile was made from. It is part of the published manifests.
type Report struct {
	Event        string `json:"event"`
	BranchStacks bool   `json:"branch_stacks"`
	// Samples counts the samples that fell in the program, and Coverage is the share of them that the profile holds.
	Samples   int64   `json:"samples"`
	Coverage  float64 `json:"coverage"`
	Functions int     `json:"functions"`
	// Compiler names the compiler that built the newest release's code with the most samples.
	Compiler string         `json:"compiler"`
	Builds   []*BuildReport `json:"builds"`
	Hosts    []string       `json:"hosts"`
	Services []string       `json:"services"`
	// Fit names the newest release, and says how much of all counts could be carried over to it.
	Fit *Fit `json:"fit,omitempty"`
	// Basis is set if the samples of optimized builds only revised other counts.
	Basis *Basis `json:"basis,omitempty"`
}

// BuildReport is the part that one release had in a profile.
type BuildReport struct {
	BuildID string `json:"build_id"`
	Samples int64  `json:"samples"`
	// FirstSeen orders the releases.
	FirstSeen time.Time `json:"first_seen,omitzero"`
	// Optimized says that it was built with a profile.
	Optimized bool `json:"optimized,omitempty"`
	// LeftOut says why its samples are not in the profile.
	LeftOut string `json:"left_out,omitempty"`
}

// Used returns how many samples the profile holds.
func (r *Report) Used() int64 { return int64(float64(r.Samples)*r.Coverage + 0.5) }

// Options says what a profile is made from, besides the samples.
type Options struct {
	// Event is the one to use. With none, it is the one that says most about execution.
	Event string
	// Published, if set, is the report of the program's last profile. It remembers which release came first.
	Published *Report
	// Previous, if set, is asked for the last good profile when optimized builds were sampled. It is given
	// the newest release, and the path of the profile that this was built with, if any. It may return nil.
	Previous func(newest *Build, builtWith string) (*Previous, error)
}

// Result is a program's execution counts, ready for any compiler.
type Result struct {
	Report
	byFamily
}

// byFamily holds counts apart by the compilers that built the code.
type byFamily [families]afdo.Profile

// Derive makes the profile of one program from all its builds, for the source of the newest.
// It never returns an empty profile: the error says why there is none.
func Derive(ctx context.Context, symbolizer *symbolize.Symbolizer, builds []*Build, options Options) (*Result, error) {
	source, err := chooseSource(builds, options.Event)
	if err != nil {
		return nil, err
	}
	r := &Result{Report: Report{Event: source.event, BranchStacks: source.branchStacks}}
	hosts, services := map[string]bool{}, map[string]bool{}
	var releases []*release
	var firstCause error
	for _, build := range builds {
		counts := build.events[source.event]
		if counts == nil {
			continue
		}
		report := &BuildReport{BuildID: build.BuildID, Samples: counts.total(counts.sampleKind()).Samples, FirstSeen: firstSeen(build, options.Published)}
		release := &release{build: build, report: report}
		switch err := release.count(ctx, symbolizer, source); {
		case errors.As(err, new(Unavailable)):
			return nil, err
		case err != nil:
			report.LeftOut, firstCause = err.Error(), cmp.Or(firstCause, err)
		default:
			maps.Copy(hosts, counts.hosts)
			maps.Copy(services, counts.services)
			releases = append(releases, release)
		}
		r.Samples += report.Samples
		r.Builds = append(r.Builds, report)
	}
	if len(releases) == 0 {
		return nil, cmp.Or(firstCause, errNoLines)
	}
	if err := r.combine(ctx, symbolizer, releases, options); err != nil {
		return nil, err
	}
	profile := r.byFamily.Profile(afdo.Gcov3)
	if profile.Empty() {
		return nil, errNoLines
	}
	r.Functions, r.Hosts, r.Services = len(profile.Functions), slices.Sorted(maps.Keys(hosts)), slices.Sorted(maps.Keys(services))
	return r, nil
}

// release is the counts of one build.
type release struct {
	byFamily
	build  *Build
	report *BuildReport
	// used counts the samples that the counts hold, and compiler built the code with most of them.
	used     float64
	compiler string
}

func (r *release) count(ctx context.Context, symbolizer *symbolize.Symbolizer, source source) error {
	counts := r.build.events[source.event]
	if source.branchStacks && !source.outcomes && counts.total(aggregate.CodeRange).Samples == 0 {
		return errors.New("it has no branch stacks, and other releases do")
	}
	b, err := openBinary(ctx, symbolizer, r.build)
	if err != nil {
		return err
	}
	defer b.Release()
	functions, err := b.collect(counts, source)
	if err != nil {
		return err
	}
	if !slices.ContainsFunc(functions, func(f *function) bool { return f.samples > 0 || len(f.ranges) > 0 }) {
		return errNoLines
	}
	var all []*counted
	compilers := map[string]int64{}
	for _, f := range functions {
		if err := ctx.Err(); err != nil {
			return Unavailable{err}
		}
		compiler := b.Compiler(symbolize.Address(f.entry))
		c, err := b.count(f, b.familyOf(compiler), source)
		if err != nil {
			return fmt.Errorf("reading the code at %#x: %w", f.entry, err)
		}
		if c != nil {
			all = append(all, c)
			compilers[compiler] += f.samples
		}
	}
	if source.branchStacks {
		all = b.rejoin(all)
	} else {
		all = b.rejoin(b.withUnsampled(all, source))
		reconcileRareCalls(all)
		inlineHotCalls(all)
	}
	for _, c := range all {
		*r.byFamily[c.family].Function(c.symbol) = c.Function
	}
	for _, compiler := range slices.Sorted(maps.Keys(compilers)) {
		if r.used += float64(compilers[compiler]); compilers[compiler] > compilers[r.compiler] {
			r.compiler = compiler
		}
	}
	r.report.Optimized = isOptimized(r.compiler)
	return nil
}

// Profile returns the counts as the compilers that read a format need them. It may share memory with them.
func (counts *byFamily) Profile(format afdo.Format) *afdo.Profile {
	var parts []*afdo.Profile
	for f := range families {
		switch part := &counts[f]; {
		case len(part.Functions) == 0:
		case f.keepsDiscriminators(format):
			parts = append(parts, part)
		default:
			parts = append(parts, part.WithoutDiscriminators())
		}
	}
	if len(parts) == 1 {
		return parts[0]
	}
	merged := &afdo.Profile{}
	for _, part := range parts {
		merged.Merge(part, 1)
	}
	return merged
}

// NativeFormat returns the format that the program's own compiler reads.
func (r *Result) NativeFormat() afdo.Format { return familyOf(r.Compiler).format() }

package derive

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"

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
	// Compiler names the compiler that built the code with the most samples.
	Compiler string        `json:"compiler"`
	Builds   []BuildReport `json:"builds"`
	Hosts    []string      `json:"hosts"`
	Services []string      `json:"services"`
}

// BuildReport is the part that one release had in a profile.
type BuildReport struct {
	BuildID string `json:"build_id"`
	Samples int64  `json:"samples"`
	// LeftOut says why its samples are not in the profile.
	LeftOut string `json:"left_out,omitempty"`
}

// Used returns how many samples the profile holds.
func (r *Report) Used() int64 { return int64(float64(r.Samples)*r.Coverage + 0.5) }

// Result is a program's execution counts, ready for any compiler.
type Result struct {
	Report
	byFamily  [families]afdo.Profile
	compilers map[string]int64 // samples, by producer
}

// Derive makes the profile of one program from all its builds. With no event named, it takes
// the one that says most about execution. It never returns an empty profile: the error says why there is none.
func Derive(ctx context.Context, symbolizer *symbolize.Symbolizer, builds []*Build, event string) (*Result, error) {
	source, err := chooseSource(builds, event)
	if err != nil {
		return nil, err
	}
	r := &Result{Report: Report{Event: source.event, BranchStacks: source.branchStacks}, compilers: map[string]int64{}}
	hosts, services := map[string]bool{}, map[string]bool{}
	var firstCause error
	for _, build := range builds {
		counts := build.events[source.event]
		if counts == nil {
			continue
		}
		report := BuildReport{BuildID: build.BuildID, Samples: counts.kinds[counts.sampleKind()].Samples}
		switch err := r.addBuild(ctx, symbolizer, build, source); {
		case errors.As(err, new(Unavailable)):
			return nil, err
		case err != nil:
			report.LeftOut, firstCause = err.Error(), cmp.Or(firstCause, err)
		default:
			maps.Copy(hosts, counts.hosts)
			maps.Copy(services, counts.services)
		}
		r.Samples += report.Samples
		r.Builds = append(r.Builds, report)
	}
	profile := r.Profile(afdo.Gcov3)
	if profile.Empty() {
		return nil, cmp.Or(firstCause, errNoLines)
	}
	r.Functions, r.Hosts, r.Services = len(profile.Functions), slices.Sorted(maps.Keys(hosts)), slices.Sorted(maps.Keys(services))
	for _, compiler := range slices.Sorted(maps.Keys(r.compilers)) {
		r.Coverage += float64(r.compilers[compiler]) / float64(max(r.Samples, 1))
		if r.compilers[compiler] > r.compilers[r.Compiler] {
			r.Compiler = compiler
		}
	}
	return r, nil
}

func (r *Result) addBuild(ctx context.Context, symbolizer *symbolize.Symbolizer, build *Build, source source) error {
	counts := build.events[source.event]
	if source.branchStacks && !source.outcomes && counts.kinds[aggregate.CodeRange].Samples == 0 {
		return errors.New("it has no branch stacks, and other releases do")
	}
	b, err := openBinary(ctx, symbolizer, build)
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
			r.compilers[compiler] += f.samples
		}
	}
	if !source.branchStacks {
		inlineHotCalls(all)
	}
	for _, c := range all {
		r.byFamily[c.family].Merge(&afdo.Profile{Functions: map[afdo.Symbol]*afdo.Function{c.symbol: &c.Function}}, 1)
	}
	return nil
}

// Profile returns the counts as the compilers that read a format need them. It may share memory with r.
func (r *Result) Profile(format afdo.Format) *afdo.Profile {
	var parts []*afdo.Profile
	for f := range families {
		switch part := &r.byFamily[f]; {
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

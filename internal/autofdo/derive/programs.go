package derive

import (
	"cmp"
	"context"
	"debug/elf"
	"errors"
	"path"
	"slices"

	"github.com/zeebo/xxh3"

	"github.com/fleetprof/fleetprof/internal/autofdo/clones"
	"github.com/fleetprof/fleetprof/internal/elfimage"
	"github.com/fleetprof/fleetprof/symbolize"
)

// Program is the releases of one program for one architecture.
type Program struct {
	Name, Arch string
	Builds     []*Build // the most sampled first
	// Fingerprint is that of the most sampled build. It is empty if no build has DWARF.
	Fingerprint Fingerprint
	compiler    string // of that build
}

// Fingerprint is the smallest hashes of the names of a binary's own functions, in order.
// It tells a new release of a program from another program of the same name.
type Fingerprint []uint32

const (
	fingerprintSize = 128
	// SameProgram is the least similarity of two releases.
	SameProgram = 0.5
)

// Similarity estimates the share of all their functions that the program and another binary have in common.
// A profile has the compiler inline many functions away, so if either was built with one, only the smaller set counts.
func (p *Program) Similarity(other Fingerprint, compiler string) float64 {
	union := slices.Compact(slices.Sorted(slices.Values(slices.Concat(p.Fingerprint, other))))
	union = union[:min(len(union), fingerprintSize)]
	var ours, theirs, common float64
	for _, hash := range union {
		here, there := slices.Contains(p.Fingerprint, hash), slices.Contains(other, hash)
		if here {
			ours++
		}
		if there {
			theirs++
		}
		if here && there {
			common++
		}
	}
	similarity := common / float64(max(len(union), 1))
	switch {
	case isOptimized(p.compiler) && ours == 1, isOptimized(compiler) && theirs == 1:
		return max(similarity, SameProgram) // All was inlined into main.
	case isOptimized(p.compiler) || isOptimized(compiler):
		return max(similarity, (common-1)/max(min(ours, theirs)-1, 1)) // Any two programs have main in common.
	default:
		return similarity
	}
}

// Programs groups builds into programs, ordered by name, architecture and falling samples.
// A build whose functions cannot be read joins the most sampled program of its name, which reports it as left out.
func Programs(ctx context.Context, symbolizer *symbolize.Symbolizer, builds []*Build) ([]*Program, error) {
	settleArchs(ctx, symbolizer, builds)
	builds = slices.SortedStableFunc(slices.Values(builds), func(a, b *Build) int {
		return cmp.Or(cmp.Compare(a.Name, b.Name), cmp.Compare(a.Arch, b.Arch), cmp.Compare(b.Samples(), a.Samples()))
	})
	var programs []*Program
	sameName := 0 // where the programs with this build's name and architecture begin
	for i, build := range builds {
		if i > 0 && (build.Name != builds[i-1].Name || build.Arch != builds[i-1].Arch) {
			sameName = len(programs)
		}
		fingerprint, compiler, err := identify(ctx, symbolizer, build)
		if errors.As(err, new(Unavailable)) {
			return nil, err
		}
		match := slices.IndexFunc(programs[sameName:], func(p *Program) bool {
			return len(fingerprint) == 0 || len(p.Fingerprint) == 0 || p.Similarity(fingerprint, compiler) >= SameProgram
		})
		if match < 0 {
			match, programs = len(programs)-sameName, append(programs, &Program{Name: build.Name, Arch: build.Arch})
		}
		program := programs[sameName+match]
		if program.Builds = append(program.Builds, build); len(program.Fingerprint) == 0 {
			program.Fingerprint, program.compiler = fingerprint, compiler
		}
	}
	return programs, nil
}

// identify reads a build's fingerprint. It takes only functions with DWARF, so that a static C library does not make all programs alike.
func identify(ctx context.Context, symbolizer *symbolize.Symbolizer, build *Build) (fingerprint Fingerprint, compiler string, _ error) {
	b, err := openBinary(ctx, symbolizer, build)
	if err != nil {
		return nil, "", err
	}
	defer b.Release()
	type candidate struct {
		hash    uint32
		address uint64
	}
	var candidates []candidate
	for _, symbol := range b.functionSymbols() {
		candidates = append(candidates, candidate{hashOfName(clones.SourceName(symbol.Name)), symbol.Value})
	}
	slices.SortFunc(candidates, func(a, b candidate) int { return cmp.Compare(a.hash, b.hash) })
	var file string
	for _, c := range candidates {
		if len(fingerprint) < fingerprintSize && !slices.Contains(fingerprint, c.hash) && b.hasLines(c.address) {
			fingerprint, file = append(fingerprint, c.hash), b.frames[len(b.frames)-1].DeclFile
			if !isOptimized(compiler) {
				compiler = b.Compiler(symbolize.Address(c.address))
			}
		}
	}
	if len(fingerprint) == 1 { // A lone main says nothing, but its file does.
		fingerprint[0] ^= hashOfName(path.Base(file))
	}
	return fingerprint, compiler, nil
}

func hashOfName(name string) uint32 { return uint32(xxh3.HashString(name)) }

// SONAME returns the name by which programs ask for a shared library, or "" if the build has none or cannot be read.
func SONAME(ctx context.Context, symbolizer *symbolize.Symbolizer, build *Build) (name string, _ error) {
	b, err := openBinary(ctx, symbolizer, build)
	if errors.As(err, new(Unavailable)) {
		return "", err
	} else if err == nil {
		defer b.Release()
		_ = elfimage.Guard(func() error { // A damaged dynamic section is as good as none.
			names, err := b.images[0].DynString(elf.DT_SONAME)
			name = cmp.Or(names...)
			return err
		})
	}
	return name, nil
}

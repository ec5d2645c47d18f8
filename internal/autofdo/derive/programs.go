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
	"github.com/fleetprof/fleetprof/internal/machine"
	"github.com/fleetprof/fleetprof/symbolize"
)

// Program is the releases of one program for one architecture.
type Program struct {
	Name, Arch string
	Builds     []*Build // the most sampled first
	// Fingerprint is that of the most sampled build. It is empty if no build has DWARF.
	Fingerprint Fingerprint
}

// Fingerprint is the smallest hashes of the names of a binary's own functions, in order.
// It tells a new release of a program from another program of the same name.
type Fingerprint []uint32

const (
	fingerprintSize = 128
	// SameProgram is the least similarity of two releases.
	SameProgram = 0.5
)

// Similarity estimates the share of all their functions that two binaries have in common.
func (f Fingerprint) Similarity(other Fingerprint) float64 {
	union := slices.Compact(slices.Sorted(slices.Values(slices.Concat(f, other))))
	union = union[:min(len(union), fingerprintSize)]
	common := 0
	for _, hash := range union {
		if slices.Contains(f, hash) && slices.Contains(other, hash) {
			common++
		}
	}
	return float64(common) / float64(max(len(union), 1))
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
		fingerprint, err := fingerprintOf(ctx, symbolizer, build)
		if errors.As(err, new(Unavailable)) {
			return nil, err
		}
		match := slices.IndexFunc(programs[sameName:], func(p *Program) bool {
			return len(fingerprint) == 0 || len(p.Fingerprint) == 0 || fingerprint.Similarity(p.Fingerprint) >= SameProgram
		})
		if match < 0 {
			match, programs = len(programs)-sameName, append(programs, &Program{Name: build.Name, Arch: build.Arch})
		}
		program := programs[sameName+match]
		if program.Builds = append(program.Builds, build); len(program.Fingerprint) == 0 {
			program.Fingerprint = fingerprint
		}
	}
	return programs, nil
}

// fingerprintOf takes only functions with DWARF, so that a static C library does not make all programs alike.
func fingerprintOf(ctx context.Context, symbolizer *symbolize.Symbolizer, build *Build) (fingerprint Fingerprint, _ error) {
	b, err := openBinary(ctx, symbolizer, build)
	if err != nil {
		return nil, err
	}
	defer b.Release()
	var symbols []elf.Symbol
	for _, image := range b.images {
		if len(symbols) == 0 {
			_ = elfimage.Guard(func() (err error) { symbols, err = image.Symbols(); return err }) // Without symbols, it joins a program of its name.
		}
	}
	type candidate struct {
		hash    uint32
		address uint64
	}
	var candidates []candidate
	for _, symbol := range symbols {
		if elf.ST_TYPE(symbol.Info) != elf.STT_FUNC || symbol.Size == 0 {
			continue
		}
		name, address := clones.SourceName(symbol.Name), symbol.Value
		address &^= machine.ThumbBit(b.images[0].Machine)
		candidates = append(candidates, candidate{uint32(xxh3.HashString(name)), address})
	}
	slices.SortFunc(candidates, func(a, b candidate) int { return cmp.Compare(a.hash, b.hash) })
	var file string
	for _, c := range candidates {
		if len(fingerprint) < fingerprintSize && !slices.Contains(fingerprint, c.hash) && b.hasLines(c.address) {
			fingerprint, file = append(fingerprint, c.hash), b.frames[len(b.frames)-1].DeclFile
		}
	}
	if len(fingerprint) == 1 { // A lone main says nothing, but its file does.
		fingerprint[0] ^= uint32(xxh3.HashString(path.Base(file)))
	}
	return fingerprint, nil
}

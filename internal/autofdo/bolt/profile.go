// Package bolt owns the pre-aggregated profile that 'llvm-bolt -pa' reads, and which binaries can have one.
// It holds ELF addresses and no names, so it fits exactly one build.
package bolt

import (
	"bufio"
	"cmp"
	"fmt"
	"io"
	"maps"
	"math"
	"slices"
)

// Elsewhere is the end of a branch that lies outside the binary, or is not known.
const Elsewhere = 0

// maxCount leaves BOLT room to add counts up in 64 bits.
const maxCount = 1 << 48

// The letters that begin a line.
const (
	takenBranch = 'B'
	fallThrough = 'F'
)

type edge struct {
	kind     byte
	from, to uint64
}

// Profile counts the ways that execution took through one binary. The zero value is empty.
type Profile struct{ counts map[edge]float64 }

// AddBranch counts a taken jump, call or return.
func (p *Profile) AddBranch(from, to uint64, count float64) {
	p.add(edge{takenBranch, from, to}, count)
}

// AddFallThrough counts the code from one instruction to a later one, inclusive, as run with no branch taken.
func (p *Profile) AddFallThrough(from, to uint64, count float64) {
	p.add(edge{fallThrough, from, to}, count)
}

func (p *Profile) add(e edge, count float64) {
	if p.counts == nil {
		p.counts = map[edge]float64{}
	}
	if count > 0 {
		p.counts[e] += count
	}
}

// written returns the edges whose counts do not round to 0, in order.
func (p *Profile) written() []edge {
	edges := slices.SortedFunc(maps.Keys(p.counts), func(a, b edge) int {
		return cmp.Or(cmp.Compare(a.from, b.from), cmp.Compare(a.to, b.to), cmp.Compare(a.kind, b.kind))
	})
	return slices.DeleteFunc(edges, func(e edge) bool { return p.count(e) == 0 })
}

func (p *Profile) count(e edge) uint64 { return uint64(math.Round(min(p.counts[e], maxCount))) }

// Edges returns how many lines [Profile.Write] writes.
func (p *Profile) Edges() int { return len(p.written()) }

// Write writes the profile. Equal profiles give equal bytes. The format allows no comment or header.
func (p *Profile) Write(w io.Writer) error {
	out := bufio.NewWriter(w)
	for _, e := range p.written() {
		fmt.Fprintf(out, "%c %x %x %d", e.kind, e.from, e.to, p.count(e))
		if e.kind == takenBranch {
			fmt.Fprint(out, " 0") // mispredictions
		}
		fmt.Fprintln(out)
	}
	return out.Flush()
}

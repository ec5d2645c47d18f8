package afdo

import (
	"bufio"
	"fmt"
	"io"

	"github.com/fleetprof/fleetprof/internal/format/safetext"
)

// Dump lists the profile as create_gcov's dump_gcov does: the hottest function first, then a line
// "offset[.discriminator]: count" for each location, with its call targets, then what is inlined.
func (p *Profile) Dump(w io.Writer) error {
	out := bufio.NewWriter(w)
	for _, symbol := range p.hottestFirst() {
		function := p.Functions[symbol]
		fmt.Fprintf(out, "%s total:%d head:%d timestamp: %d\n", symbol.listed(), function.Total(), function.Head, function.Timestamp)
		function.dump(out, "  ")
	}
	return out.Flush()
}

func (in *Instance) dump(out io.Writer, indent string) {
	for _, location := range sortedKeys(in.Positions, Location.compare) {
		position := in.Positions[location]
		fmt.Fprintf(out, "%s%s: %d", indent, location, position.Count)
		for _, target := range byFallingCount(position.Targets) {
			fmt.Fprintf(out, "  %s:%d", target.listed(), position.Targets[target])
		}
		fmt.Fprintln(out)
	}
	for _, site := range sortedKeys(in.Inlined, Callsite.compare) {
		nested := in.Inlined[site]
		fmt.Fprintf(out, "%s%s: %s total:%d\n", indent, site.Location, site.Callee.listed(), nested.Total())
		nested.dump(out, indent+"  ")
	}
}

func (s Symbol) listed() string { return safetext.Printable(s.Name + ":" + s.File) }

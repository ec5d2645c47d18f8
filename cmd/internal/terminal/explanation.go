package terminal

import (
	"cmp"
	"fmt"
	"io"
	"text/tabwriter"

	"github.com/fleetprof/fleetprof/internal/format/safetext"
	"github.com/fleetprof/fleetprof/stages"
)

// PrintExplanation prints each frame of a sample with the rule that unwound it.
func PrintExplanation(w io.Writer, e stages.Explanation) error {
	table := tabwriter.NewWriter(w, 0, 0, 2, ' ', 0)
	fmt.Fprintf(table, "sample %d (%s, %s): %s\n", e.Ordinal, safetext.Printable(e.Series.Process), e.Series.Arch.Name(), e.Reason)
	for _, step := range e.Steps {
		physical := step.Frames[len(step.Frames)-1]
		fmt.Fprintf(table, "  %s\t%s %#x\t%s\t%s\n", Clipped(physical.Function), ShortName(step.Binary), step.Address, cmp.Or(step.Source, "no rule"), step.Rule)
	}
	if e.Advice != "" {
		fmt.Fprintln(table, "What to do:", e.Advice)
	}
	fmt.Fprintln(table)
	return table.Flush()
}

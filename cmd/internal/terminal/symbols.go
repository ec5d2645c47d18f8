package terminal

import (
	"cmp"
	"fmt"
	"io"
	"text/tabwriter"

	"github.com/fleetprof/fleetprof/internal/archive"
	"github.com/fleetprof/fleetprof/internal/archive/maintain"
	"github.com/fleetprof/fleetprof/internal/format/safetext"
	"github.com/fleetprof/fleetprof/symbolize"
)

// PrintStored lists the files of a symbol store.
func PrintStored(w io.Writer, files []symbolize.Stored) error {
	table := tabwriter.NewWriter(w, 0, 0, 2, ' ', 0)
	fmt.Fprintln(table, "BUILD ID\tKIND\tHOLDS\tBYTES\tNAME")
	for _, f := range files {
		fmt.Fprintf(table, "%s\t%s\t%s\t%d\t%s\n", f.BuildID, f.Kind, cmp.Or(f.Content.String(), "-"), f.Size, safetext.Printable(f.Name))
	}
	return table.Flush()
}

// PrintMissing lists the binaries that lack names, and what to do about each.
func PrintMissing(w io.Writer, report archive.MissingReport) error {
	table := tabwriter.NewWriter(w, 0, 0, 2, ' ', 0)
	fmt.Fprintln(table, "SAMPLES\tSHARE\tAS LEAF\tBUILD ID\tBINARY\tNEXT STEP")
	for _, m := range report.Binaries {
		fmt.Fprintf(table, "%d\t%s\t%d\t%s\t%s\t%s\n",
			m.Samples, Percent(m.Samples, report.Samples), m.LeafSamples, cmp.Or(m.BuildID, "-"), safetext.Printable(m.Binary), m.NextStep)
	}
	return table.Flush()
}

// PrintRepaired says what a repair of names has changed.
func PrintRepaired(w io.Writer, repaired maintain.Repaired) {
	if repaired.Files == 0 {
		fmt.Fprintln(w, "No archived frame gains from the symbols at hand. 'fleetprof symbols missing' lists what is lacking.")
		return
	}
	fmt.Fprintf(w, "Repaired the names of %s in %s.\n", Counted(repaired.Samples, "sample"), Counted(int64(repaired.Files), "file"))
	if repaired.StillCut > 0 {
		fmt.Fprintf(w, "Cut stacks stay cut (%s), since stack words are not kept.\n", Counted(repaired.StillCut, "sample"))
	}
}

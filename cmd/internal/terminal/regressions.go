package terminal

import (
	"cmp"
	"fmt"
	"io"
	"strings"
	"text/tabwriter"

	"github.com/fleetprof/fleetprof/internal/archive/regression"
	"github.com/fleetprof/fleetprof/internal/format/safetext"
)

// WriteRegressions prints a table. The function comes last, since its name may be long.
func WriteRegressions(w io.Writer, findings []regression.Finding) error {
	if len(findings) == 0 {
		_, err := fmt.Fprintln(w, "No regressions.")
		return err
	}
	table := tabwriter.NewWriter(w, 0, 0, 2, ' ', 0)
	fmt.Fprintln(table, "SERVICE\tCHANGE\tBEFORE\tAFTER\tAT (UTC)\t"+strings.ToUpper(safetext.Printable(cmp.Or(findings[0].Label, "release")))+"\tHOSTS\tFUNCTION")
	for _, f := range findings {
		release := cmp.Or(f.Release, "-")
		if f.Label != "" {
			release = cmp.Or(f.Base, "(none)") + " -> " + cmp.Or(f.Value, "(none)")
		}
		service := f.Service
		if f.Arch != "" {
			service += " on " + f.Arch
		}
		hosts := fmt.Sprintf("%d of %d", f.HostCount, f.ServiceHosts)
		if f.HostCount > 0 && f.HostCount <= 3 {
			hosts = strings.Join(f.Hosts, ",")
		}
		fmt.Fprintf(table, "%s\t%+.2f ±%.2f\t%.2f%%\t%.2f%%\t%s\t%s\t%s\t%s\n", safetext.Printable(service), f.Change, f.High-f.Change, f.Before, f.After,
			f.At.Format("2006-01-02 15:04"), safetext.Printable(release), safetext.Printable(hosts), safetext.Printable(f.Function))
	}
	return table.Flush()
}

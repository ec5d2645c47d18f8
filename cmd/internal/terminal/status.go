package terminal

import (
	"fmt"
	"io"
	"strings"
	"text/tabwriter"
	"time"

	"github.com/fleetprof/fleetprof/internal/format/safetext"
	"github.com/fleetprof/fleetprof/internal/queue/ledger"
	"github.com/fleetprof/fleetprof/internal/store/incident"
)

// PrintStatus prints the audit of batches, the backlog of each shard, and what needs attention.
func PrintStatus(w io.Writer, status *ledger.Status) error {
	fmt.Fprintf(w, "Batches: %d acknowledged = %d counted + %d parked + %d rejected + %d queued",
		status.Acknowledged, status.Counted, status.Parked, status.Rejected, status.Queued)
	if status.Lost > 0 {
		fmt.Fprintf(w, " + %d LOST", status.Lost)
	} else if !status.Balanced {
		fmt.Fprint(w, ", WHICH DOES NOT ADD UP")
	}
	fmt.Fprintf(w, "\nBesides: %d sent again and dropped, %d counted without an awaited binary, %d from a wrong clock\n\n", status.Resent, status.Overdue, status.Retimed)

	table := tabwriter.NewWriter(w, 0, 0, 2, ' ', 0)
	fmt.Fprintln(table, "SHARD\tQUEUED\tFULL\tOLDEST QUEUED\tLAST COMMIT\tCOUNTED\tPARKED\tREJECTED\tPRODUCERS")
	var awaited []string
	for _, shard := range status.Shards {
		fmt.Fprintf(table, "%d\t%d\t%s\t%s\t%s\t%d\t%d\t%d\t%d\n", shard.Shard, shard.Queued, Percent(shard.QueuedBytes, shard.CapacityBytes),
			ago(shard.WaitingSince), ago(shard.LastCommit), shard.Counted, shard.Parked, shard.Rejected, shard.Producers)
		awaited = append(awaited, shard.Awaited...)
	}
	if err := table.Flush(); err != nil {
		return err
	}
	if len(awaited) > 0 {
		fmt.Fprintf(w, "\nParked batches wait for the build IDs %s. 'fleetprof symbols add' releases them.\n", strings.Join(awaited[:min(len(awaited), binariesShown)], ", "))
	}
	printIncidents(w, status.Incidents)
	heading := "\nLatest notices:\n"
	for _, notice := range status.Notices[max(0, len(status.Notices)-10):] {
		fmt.Fprintf(w, "%s  %s  %s\n", heading, notice.Time.Format(time.RFC3339), safetext.Printable(notice.Text))
		heading = ""
	}
	return nil
}

func printIncidents(w io.Writer, incidents incident.Summary) {
	total := 0
	for _, count := range incidents.Counts {
		total += count
	}
	if total > 0 {
		fmt.Fprintln(w, "\nIncidents:")
	}
	for _, one := range incidents.Latest {
		fmt.Fprintf(w, "  %s  %s  %s: %s\n", one.Since.Format(time.RFC3339), safetext.Printable(string(one.Kind)), safetext.Printable(one.Subject), safetext.Printable(one.Cause))
		if one.Remedy != "" {
			fmt.Fprintf(w, "    %s\n", safetext.Printable(one.Remedy))
		}
	}
	if more := total - len(incidents.Latest); more > 0 {
		fmt.Fprintf(w, "  and %d more, in the store's %s\n", more, incident.Folder)
	}
}

func ago(at time.Time) string {
	if at.IsZero() {
		return "-"
	}
	return max(time.Since(at), 0).Round(time.Second).String() + " ago"
}

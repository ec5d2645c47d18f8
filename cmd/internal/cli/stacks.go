package cli

import (
	"cmp"
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/apache/arrow/go/v17/arrow"
	"github.com/spf13/cobra"

	"github.com/fleetprof/fleetprof/aggregate"
	"github.com/fleetprof/fleetprof/cmd/internal/terminal"
	"github.com/fleetprof/fleetprof/internal/format/eventname"
	"github.com/fleetprof/fleetprof/internal/format/safetext"
	"github.com/fleetprof/fleetprof/internal/table/columns"
	"github.com/fleetprof/fleetprof/sinks"
	"github.com/fleetprof/fleetprof/stages"
)

type stacksFlags struct {
	inputs               inputFlags
	event                string
	noInline, noDemangle bool
	explain              explainFlags
}

func stacksCommand() *cobra.Command {
	var flags stacksFlags
	cmd := &cobra.Command{
		Use:   "stacks INPUT...",
		Short: "Print the folded stacks of captures, with no NATS and no store",
		Long: `Unwinds and names the samples, and prints one line for each distinct stack:
root;...;leaf COUNT, where COUNT is samples, or for off-cpu nanoseconds.

` + inputHelp,
		Example: `  fleetprof stacks perf.data --symbols ./sysroot > stacks.folded
  fleetprof stacks perf.data --explain=cut`,
		Args: cobra.MinimumNArgs(1),
		RunE: flags.run,
	}
	flags.inputs.register(cmd)
	flags.explain.register(cmd)
	cmd.Flags().StringVar(&flags.event, "event", "", "`EVENT` to print (default cpu, or else the one with the most samples)")
	cmd.Flags().BoolVar(&flags.noInline, "no-inline", false, "leave out inlined functions")
	cmd.Flags().BoolVar(&flags.noDemangle, "no-demangle", false, "print linkage names")
	return cmd
}

func (f *stacksFlags) run(cmd *cobra.Command, args []string) error {
	in, err := f.inputs.open(cmd, args, nil)
	if err != nil {
		return err
	}
	defer in.Close()
	processor := stages.NewProcessor(in.symbolizer)
	processor.NoInline, processor.NoDemangle = f.noInline, f.noDemangle
	if f.explain.which != "" {
		return f.explain.run(cmd, in, processor, f.event)
	}

	byEvent := foldedByEvent{}
	stats, err := in.tally(cmd.Context(), processor, func(tally *aggregate.Tally) error { return byEvent.drain(tally, f.event) })
	if err != nil {
		return err
	}
	event, _ := terminal.MainEvent(stats)
	event = cmp.Or(f.event, event)
	events := safetext.Printable(strings.Join(slices.Sorted(maps.Keys(byEvent)), ", "))
	if stacks := byEvent[event]; stacks != nil {
		if err := stacks.Write(cmd.OutOrStdout()); err != nil {
			return err
		}
	} else if len(byEvent) > 0 {
		return fmt.Errorf("no sample has the event %q; choose one of: %s", event, events)
	}
	in.summarize(stats)
	if len(byEvent) > 1 && f.event == "" {
		fmt.Fprintf(in.stderr, "\nPrinted the event %s. --event chooses among: %s.\n", safetext.Printable(event), events)
	}
	return in.failure()
}

type foldedByEvent map[string]*sinks.Folded

// drain files the rows of a wanted event that is named with its PMU under that name.
func (f foldedByEvent) drain(tally *aggregate.Tally, wanted string) error {
	for _, date := range tally.Dates() {
		for record := range tally.Samples(date, "event", "labels", "folded", "samples", "value") {
			f.add(record, wanted)
		}
	}
	return nil
}

func (f foldedByEvent) add(record arrow.Record, wanted string) {
	events, labels := columns.Named(record, "event"), columns.Named(record, "labels")
	plain, pmu := eventname.Split(wanted)
	rows := map[string][]int32{}
	for row := range int32(record.NumRows()) {
		event := events.Text(int(row))
		if pmu != "" && event == plain && labels.Lookup(int(row), eventname.PMULabel) == pmu {
			event = wanted
		}
		rows[event] = append(rows[event], row)
	}
	for event, selected := range rows {
		if f[event] == nil && event == "off-cpu" { // Many short waits must not outweigh a long one.
			f[event] = sinks.NewFolded("value")
		} else if f[event] == nil {
			f[event] = sinks.NewFolded("samples")
		}
		if len(rows) > 1 {
			f[event].Add(columns.Take(record, selected))
		} else {
			f[event].Add(record)
		}
	}
}

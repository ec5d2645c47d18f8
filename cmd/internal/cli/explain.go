package cli

import (
	"cmp"
	"errors"
	"fmt"
	"slices"
	"strconv"
	"strings"

	"github.com/spf13/cobra"

	"github.com/fleetprof/fleetprof/aggregate"
	"github.com/fleetprof/fleetprof/cmd/internal/command"
	"github.com/fleetprof/fleetprof/cmd/internal/terminal"
	"github.com/fleetprof/fleetprof/internal/format/eventname"
	"github.com/fleetprof/fleetprof/internal/format/safetext"
	"github.com/fleetprof/fleetprof/schemas/batch"
	"github.com/fleetprof/fleetprof/stages"
)

// explainFlags choose the samples whose unwinding `stacks` explains.
type explainFlags struct {
	which string
	limit int
}

func (f *explainFlags) register(cmd *cobra.Command) {
	cmd.Flags().StringVar(&f.which, "explain", "",
		"print each frame with its unwind rule and table instead, for the samples that `WHICH` picks: all, cut, numbers from 0 (3,17), a stop reason, or part of a function's name")
	cmd.Flags().Lookup("explain").NoOptDefVal = "all"
	cmd.Flags().IntVar(&f.limit, "explain-limit", 10, "most `SAMPLES` to explain")
}

var errExplainedEnough = errors.New("explained enough")

func (f *explainFlags) run(cmd *cobra.Command, in *inputs, processor *stages.Processor, event string) error {
	event, pmu := eventname.Split(event)
	if f.limit < 1 {
		return command.Usagef("--explain-limit must be at least 1")
	}
	chosen, shown := f.chooser(), 0
	in.options.Anonymous = true
	err := in.each(cmd.Context(), func(b *batch.Batch) error {
		var writeError error
		err := processor.Explain(cmd.Context(), b, func(e stages.Explanation) bool {
			if (event == "" || event == e.Series.Event && (pmu == "" || pmu == e.Series.Labels[eventname.PMULabel])) && chosen(e) {
				writeError = terminal.PrintExplanation(cmd.OutOrStdout(), e)
				shown++
			}
			return shown < f.limit && writeError == nil
		})
		if shown == f.limit {
			return cmp.Or(err, writeError, errExplainedEnough)
		}
		return cmp.Or(err, writeError)
	})
	if err != nil && !errors.Is(err, errExplainedEnough) {
		return err
	}
	if shown == 0 {
		fmt.Fprintf(in.stderr, "None of %s matches --explain=%s.\n", terminal.Counted(in.samples, "sample"), safetext.Printable(f.which))
	}
	return in.failure()
}

func (f *explainFlags) chooser() func(stages.Explanation) bool {
	var ordinals []uint64
	for word := range strings.SplitSeq(f.which, ",") {
		if ordinal, err := strconv.ParseUint(strings.TrimSpace(word), 10, 64); err == nil {
			ordinals = append(ordinals, ordinal)
		}
	}
	inFrame := func(frame aggregate.Frame) bool { return strings.Contains(frame.Function, f.which) }
	return func(e stages.Explanation) bool {
		switch {
		case f.which == "all", f.which == e.Reason:
			return true
		case f.which == "cut":
			return e.Reason != aggregate.Complete
		case len(ordinals) > 0:
			return slices.Contains(ordinals, e.Ordinal)
		}
		return slices.ContainsFunc(e.Steps, func(step stages.Step) bool { return slices.ContainsFunc(step.Frames, inFrame) })
	}
}

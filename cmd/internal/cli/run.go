package cli

import (
	"fmt"

	"github.com/spf13/cobra"

	"github.com/fleetprof/fleetprof/cmd/internal/local"
	"github.com/fleetprof/fleetprof/cmd/internal/terminal"
	"github.com/fleetprof/fleetprof/internal/format/safetext"
	"github.com/fleetprof/fleetprof/internal/store"
	"github.com/fleetprof/fleetprof/internal/store/storeurl"
	"github.com/fleetprof/fleetprof/stages"
	"github.com/fleetprof/fleetprof/symbolize"
)

func runCommand() *cobra.Command {
	var captures inputFlags
	var flags queueFlags
	cmd := &cobra.Command{
		Use:   "run INPUT...",
		Short: "Run the whole pipeline on captures, into Parquet, pprof and AutoFDO",
		Long: `Runs the whole pipeline in one process, over an embedded NATS that opens no port.
The same input with the same labels counts once, however often it is run. Running
it again with more symbols adds the names that were missing.

` + inputHelp,
		Example: `  fleetprof run examples/fleet
  fleetprof run perf.data --symbols ./sysroot --label service=api --store /data/profiles`,
		Args: cobra.MinimumNArgs(1),
		RunE: func(cmd *cobra.Command, args []string) error {
			bucket, err := storeurl.Open(cmd.Context(), flags.store)
			if err != nil {
				return err
			}
			in, err := captures.open(cmd, args, bucket)
			if err != nil {
				return err
			}
			defer in.Close()
			pipeline := newPipeline(cmd, &flags, bucket, in.symbolizer, in.summarize)
			if err := pipeline.Run(cmd.Context(), in.each); err != nil {
				return err
			}
			return in.failure()
		},
	}
	captures.register(cmd)
	captures.registerLabels(cmd)
	flags.register(cmd)
	return cmd
}

// newPipeline returns a pipeline that reports on standard error. summarize prints the first part of the closing summary.
func newPipeline(cmd *cobra.Command, flags *queueFlags, bucket store.Bucket, symbolizer *symbolize.Symbolizer, summarize func(stages.Stats)) *local.Pipeline {
	stderr := cmd.ErrOrStderr()
	return &local.Pipeline{
		Queue:      flags.options(cmd),
		Bucket:     bucket,
		Symbolizer: symbolizer,
		Waiting:    terminal.SayWaiting(stderr),
		HandingOver: func(holder string) {
			fmt.Fprintf(stderr, "Handing the samples to %s, which is using the store.\n", holder)
		},
		Finished: func(result local.Result) {
			summarize(result.Stats)
			if !result.Stored {
				return
			}
			if result.Resent {
				terminal.PrintRepeat(stderr, result.WhollyResent, result.Repaired)
			}
			terminal.PrintOutputs(stderr, bucket, result.Pprofs, result.Profiles)
			for _, warning := range result.Warnings {
				fmt.Fprintf(stderr, "warning: %s\n", safetext.Printable(warning))
			}
		},
	}
}

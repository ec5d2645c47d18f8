// Package cli owns the commands of fleetprof: their flags and help.
// Package local runs the pipeline for them, and package terminal words what they report.
package cli

import (
	"runtime/debug"

	"github.com/spf13/cobra"

	"github.com/fleetprof/fleetprof/cmd/internal/agentcli"
)

// Root returns the fleetprof command.
func Root() *cobra.Command {
	root := &cobra.Command{
		Use:   "fleetprof",
		Short: "Profile a fleet: raw samples in; Parquet, pprof and AutoFDO out",
		Long: `fleetprof unwinds, names and counts CPU samples from a fleet of ARM and x86 machines.

Every flag can also come from FLEETPROF_<FLAG>. Results go to standard output;
progress and summaries go to standard error.`,
	}
	if build, ok := debug.ReadBuildInfo(); ok {
		root.Version = build.Main.Version
		root.Flags().Bool("version", false, "print the version") // Left to cobra, it would take -v too.
	}
	root.AddCommand(
		afdoCommand(),
		agentcli.Command("agent", "fleetprof agent"),
		annotateCommand(),
		queryCommand(),
		recordCommand(),
		regressionsCommand(),
		rejectedCommand(),
		runCommand(),
		sendCommand(),
		serveCommand(),
		sqlCommand(),
		stacksCommand(),
		statusCommand(),
		storeCommand(),
		symbolizeCommand(),
		symbolsCommand(),
		workerCommand(),
	)
	completeFlags(root)
	return root
}

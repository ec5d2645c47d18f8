package cli

import (
	"cmp"
	"errors"
	"fmt"
	"io"
	"os"

	"github.com/spf13/cobra"

	"github.com/fleetprof/fleetprof/cmd/internal/command"
	"github.com/fleetprof/fleetprof/cmd/internal/terminal"
	"github.com/fleetprof/fleetprof/internal/format/safetext"
	"github.com/fleetprof/fleetprof/sinks/afdo"
)

// maxProfileBytes is ten times the profile of a web browser.
const maxProfileBytes = 1 << 30

func afdoCommand() *cobra.Command {
	return command.Group("afdo", "Make, check, merge and list profiles for GCC and clang",
		afdoCheckCommand(), afdoCreateCommand(), afdoDumpCommand(), afdoListCommand(), afdoMergeCommand())
}

func afdoDumpCommand() *cobra.Command {
	return &cobra.Command{
		Use:   "dump FILE",
		Short: "List a profile",
		Long: `Lists a profile in any of the three formats, the hottest function first. A line is
"offset[.discriminator]: count", then any call targets as name:file:count. The offset
counts from the line of the function's name. "name:file total:N" opens an inlined copy.`,
		Args: cobra.ExactArgs(1),
		RunE: func(cmd *cobra.Command, args []string) error {
			profile, _, err := readAFDO(cmd, args[0])
			if err != nil {
				return err
			}
			if len(profile.Functions) == 0 {
				fmt.Fprintf(cmd.ErrOrStderr(), "warning: %s is empty; a compiler would treat all code as cold\n", safetext.Printable(args[0]))
			}
			return profile.Dump(cmd.OutOrStdout())
		},
	}
}

// afdoFormatFlag is a profile's format as the value of a flag.
type afdoFormatFlag afdo.Format

func (f *afdoFormatFlag) String() string { return string(*f) }

func (*afdoFormatFlag) Type() string { return "format" }

func (f *afdoFormatFlag) Set(name string) error {
	format, err := afdo.ParseFormat(name)
	*f = afdoFormatFlag(format)
	return err
}

type afdoMergeFlags struct {
	output  string
	format  afdo.Format
	weights []uint
}

func afdoMergeCommand() *cobra.Command {
	var flags afdoMergeFlags
	cmd := &cobra.Command{
		Use:   "merge FILE... -o FILE",
		Short: "Add profiles up",
		Long: `Adds profiles up, function by function. Their order does not matter, and a sum that
does not fit stays at the largest count. The output may be one of the inputs.`,
		Example: "  fleetprof afdo merge today.afdo last-week.afdo --weight 3,1 -o app.afdo",
		Args:    cobra.MinimumNArgs(1),
		RunE:    flags.run,
	}
	registerAFDOOutput(cmd, &flags.output)
	cmd.Flags().Var((*afdoFormatFlag)(&flags.format), "format", "gcov3, gcov2 or llvm (default: that of the inputs)")
	cmd.Flags().UintSliceVar(&flags.weights, "weight", nil, "`FACTORS` for the counts, one for each file in order (default 1 each)")
	return cmd
}

func (f *afdoMergeFlags) run(cmd *cobra.Command, args []string) error {
	if len(f.weights) > 0 && len(f.weights) != len(args) {
		return command.Usagef("%s for %s; give one --weight for each", terminal.Counted(int64(len(f.weights)), "weight"), terminal.Counted(int64(len(args)), "file"))
	}
	var merged afdo.Profile
	output := f.format
	for i, path := range args {
		profile, format, err := readAFDO(cmd, path)
		if err != nil {
			return err
		}
		output = cmp.Or(output, format)
		if format != output {
			if f.format == "" {
				return fmt.Errorf("%s is %s, but %s is %s; choose the output with --format", path, format, args[0], output)
			}
			profile = profile.WithoutDiscriminators() // Each compiler numbers them in its own way.
		}
		weight := uint64(1)
		if len(f.weights) > 0 {
			weight = uint64(f.weights[i])
		}
		if weight > 0 {
			merged.Merge(profile, weight)
		}
	}
	if merged.Empty() {
		return errors.New("the merged profile has no counts, and would make a compiler treat all code as cold; nothing was written")
	}
	return writeAFDO(cmd, f.output, &merged, output)
}

func registerAFDOOutput(cmd *cobra.Command, output *string) {
	cmd.Flags().StringVarP(output, "output", "o", "", "`FILE` to write, or - for standard output")
	cobra.CheckErr(cmd.MarkFlagRequired("output"))
}

func readAFDO(cmd *cobra.Command, path string) (*afdo.Profile, afdo.Format, error) {
	input := cmd.InOrStdin()
	if path != "-" {
		file, err := os.Open(path)
		if err != nil {
			return nil, "", err
		}
		defer file.Close()
		input = file
	}
	data, err := io.ReadAll(io.LimitReader(input, maxProfileBytes+1))
	if err != nil {
		return nil, "", err
	}
	if len(data) > maxProfileBytes {
		return nil, "", fmt.Errorf("%s: over the limit of 1 GiB for a profile", path)
	}
	profile, format, err := afdo.Parse(data)
	if err != nil {
		return nil, "", fmt.Errorf("%s: %w", path, err)
	}
	return profile, format, nil
}

func writeAFDO(cmd *cobra.Command, path string, profile *afdo.Profile, format afdo.Format) error {
	return writeResult(cmd, path, func(w io.Writer) error { return profile.Write(w, format) })
}

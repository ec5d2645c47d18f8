// Package command owns what fleetprof's programs share on the command line:
// flags from the environment, one-line errors and exit statuses.
package command

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"os"
	"os/signal"
	"strings"
	"syscall"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"

	"github.com/fleetprof/fleetprof/internal/format/secret"
)

// Exit statuses.
const (
	exitFailure = 1
	exitUsage   = 2
)

type usageError struct{ error }

// Usagef returns an error that makes the program exit as wrongly used.
func Usagef(format string, args ...any) error { return usageError{fmt.Errorf(format, args...)} }

// Main runs a program and returns its exit status. The first SIGINT or SIGTERM
// cancels the command's context; a second ends the process.
func Main(root *cobra.Command) int { return run(root, root.ExecuteContextC) }

// MainAlone is [Main] for a program with no subcommands. It leaves out
// cobra's dispatch and shell completion, which take a quarter of a megabyte.
func MainAlone(cmd *cobra.Command) int {
	return run(cmd, func(ctx context.Context) (*cobra.Command, error) {
		cmd.SetContext(ctx)
		flags := cmd.Flags()
		flags.Init(cmd.Name(), pflag.ContinueOnError)
		help := flags.BoolP("help", "h", false, "help for "+cmd.Name())
		if err := flags.Parse(os.Args[1:]); err != nil {
			return cmd, err
		}
		if *help {
			_, err := fmt.Printf("%s\n\nUsage:\n  %s [flags]\n\nExamples:\n%s\n\nFlags:\n%s", cmd.Long, cmd.Use, cmd.Example, flags.FlagUsages())
			return cmd, err
		}
		if flags.NArg() > 0 {
			return cmd, fmt.Errorf("%.100q is not a flag", flags.Arg(0))
		}
		if err := cmd.PersistentPreRunE(cmd, nil); err != nil {
			return cmd, err
		}
		return cmd, cmd.RunE(cmd, nil)
	})
}

func run(root *cobra.Command, execute func(context.Context) (*cobra.Command, error)) int {
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM)
	defer stop()
	context.AfterFunc(ctx, stop)

	trimStoreKeys()
	root.SilenceErrors, root.SilenceUsage = true, true
	// Whatever fails before a command's own code starts is wrong usage.
	started := false
	root.PersistentPreRunE = func(cmd *cobra.Command, _ []string) error {
		err := errors.Join(flagsFromEnvironment(cmd.Flags()), cmd.ValidateRequiredFlags(), cmd.ValidateFlagGroups())
		started = err == nil
		return err
	}
	cmd, err := execute(ctx)
	switch {
	case err == nil:
		return 0
	case !started || errors.As(err, new(usageError)):
		fmt.Fprintf(cmd.ErrOrStderr(), "%s: %v\nSee '%s --help'.\n", root.Name(), err, cmd.CommandPath())
		return exitUsage
	default:
		fmt.Fprintf(cmd.ErrOrStderr(), "%s: %v\n", root.Name(), err)
		return exitFailure
	}
}

// trimStoreKeys takes line ends off the keys that the S3 client reads, which would put them into its signatures.
func trimStoreKeys() {
	for _, variable := range []string{"AWS_ACCESS_KEY_ID", "AWS_SECRET_ACCESS_KEY", "AWS_SESSION_TOKEN"} {
		if key, set := os.LookupEnv(variable); set {
			_ = os.Setenv(variable, secret.Trim(key)) // It fails only for a malformed name.
		}
	}
}

// Group returns a command that only holds others.
func Group(name, short string, commands ...*cobra.Command) *cobra.Command {
	group := &cobra.Command{
		Use: name, Short: short, Args: cobra.NoArgs,
		RunE: func(cmd *cobra.Command, _ []string) error { return cmd.Help() },
	}
	group.AddCommand(commands...)
	return group
}

// fromEnvironment annotates a flag that was set by a variable.
const fromEnvironment = "from-environment"

// Typed reports whether a flag was given on the command line.
func Typed(cmd *cobra.Command, name string) bool {
	return cmd.Flags().Changed(name) && cmd.Flag(name).Annotations[fromEnvironment] == nil
}

// flagsFromEnvironment gives each flag that was not typed the value of FLEETPROF_<FLAG>.
// A flag that repeats takes several values, separated by commas.
func flagsFromEnvironment(flags *pflag.FlagSet) (err error) {
	flags.VisitAll(func(flag *pflag.Flag) {
		variable := "FLEETPROF_" + strings.ToUpper(strings.ReplaceAll(flag.Name, "-", "_"))
		text := os.Getenv(variable)
		if flag.Changed || text == "" || flag.Name == "help" || flag.Name == "version" {
			return
		}
		// A value that comes from a file brings its line end. One that is nothing else is left for its flag to refuse.
		text = cmp.Or(strings.TrimRight(text, "\r\n"), text)
		_ = flags.SetAnnotation(flag.Name, fromEnvironment, []string{variable}) // It fails only for an unknown flag.
		values := []string{text}
		if _, repeats := flag.Value.(pflag.SliceValue); repeats {
			values = strings.Split(text, ",")
		}
		for _, value := range values {
			if cause := flags.Set(flag.Name, value); cause != nil {
				err = fmt.Errorf("%s: %w", variable, cause)
			}
		}
	})
	return err
}

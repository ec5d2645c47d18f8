package command

import (
	"log/slog"
	"strings"

	"github.com/spf13/cobra"
)

// LogFlags are the flags of a command that keeps a log.
type LogFlags struct{ format, level string }

// Register adds the flags to a command.
func (f *LogFlags) Register(cmd *cobra.Command) {
	cmd.Flags().StringVar(&f.format, "log-format", "text", "`FORMAT` of the log on standard error: text or json")
	cmd.Flags().StringVar(&f.level, "log-level", "info", "least `LEVEL` to log: debug, info, warn or error")
}

// Logger returns the log that the flags ask for.
func (f *LogFlags) Logger(cmd *cobra.Command) (*slog.Logger, error) {
	var level slog.Level
	if level.UnmarshalText([]byte(f.level)) != nil {
		return nil, Usagef("--log-level %q is not debug, info, warn or error", f.level)
	}
	switch options := (&slog.HandlerOptions{Level: level}); strings.ToLower(f.format) {
	case "text":
		return slog.New(slog.NewTextHandler(cmd.ErrOrStderr(), options)), nil
	case "json":
		return slog.New(slog.NewJSONHandler(cmd.ErrOrStderr(), options)), nil
	}
	return nil, Usagef("--log-format %q is not text or json", f.format)
}

package cli

import (
	"context"
	"maps"
	"os"
	"slices"
	"strings"
	"time"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"

	"github.com/fleetprof/fleetprof/cmd/internal/query"
	"github.com/fleetprof/fleetprof/cmd/internal/query/sql"
	"github.com/fleetprof/fleetprof/internal/store"
)

// completeWithin is as long as a key press may wait for the store.
const completeWithin = 2 * time.Second

// completeFlags tells the shell what each flag of a command, and of those below it, takes.
func completeFlags(cmd *cobra.Command) {
	cmd.Flags().VisitAll(func(flag *pflag.Flag) {
		if _, set := cmd.GetFlagCompletionFunc(flag.Name); !set && flag.NoOptDefVal == "" {
			cobra.CheckErr(cmd.RegisterFlagCompletionFunc(flag.Name, completionOf(cmd, flag)))
		}
	})
	for _, below := range cmd.Commands() {
		completeFlags(below)
	}
}

func completionOf(cmd *cobra.Command, flag *pflag.Flag) cobra.CompletionFunc {
	if choices := choicesOf(cmd, flag.Name); choices != nil {
		return cobra.FixedCompletions(choices, cobra.ShellCompDirectiveNoFileComp|cobra.ShellCompDirectiveKeepOrder)
	}
	if cmd.Flag("store") != nil && slices.Contains([]string{"event", "group-by", "select", "base-select"}, flag.Name) {
		return func(cmd *cobra.Command, _ []string, typed string) ([]string, cobra.ShellCompDirective) {
			return completeFromStore(cmd, flag.Name, typed)
		}
	}
	switch placeholder, _ := pflag.UnquoteUsage(flag); placeholder {
	case "FOLDER":
		return cobra.FixedCompletions(nil, cobra.ShellCompDirectiveFilterDirs)
	case "FILE", "PATH":
		return cobra.FixedCompletions(nil, cobra.ShellCompDirectiveDefault)
	case "TIME":
		return cobra.FixedCompletions([]string{"now", "now-1h", "now-6h", "now-1d", "now-7d", "today", "yesterday"}, cobra.ShellCompDirectiveNoFileComp)
	default:
		return cobra.NoFileCompletions
	}
}

func choicesOf(cmd *cobra.Command, flag string) []string {
	switch {
	case cmd.Name() == "query":
		if i := slices.IndexFunc(query.Parameters(), func(p query.Parameter) bool { return p.Name == flag }); i >= 0 {
			return query.Parameters()[i].Choices
		}
	case flag == "format" && cmd.Name() == "sql":
		return sql.Formats()
	case flag == "format" && strings.HasSuffix(cmd.CommandPath(), " afdo create"):
		return []string{"gcov3", "gcov2", "llvm", "bolt"}
	case flag == "format" && strings.Contains(cmd.CommandPath(), " afdo "):
		return []string{"gcov3", "gcov2", "llvm"}
	case flag == "log-level":
		return []string{"debug", "info", "warn", "error"}
	case flag == "log-format", flag == "format" && cmd.Name() == "annotate":
		return []string{"text", "json"}
	case flag == "explain":
		return []string{"all", "cut"}
	}
	return nil
}

// completeFromStore offers the events or labels of a local store. Of a large one it offers those that it finds in time.
func completeFromStore(cmd *cobra.Command, flag, typed string) (choices []string, _ cobra.ShellCompDirective) {
	location := cmd.Flag("store").Value.String()
	if fromEnvironment := os.Getenv("FLEETPROF_STORE"); fromEnvironment != "" && !cmd.Flag("store").Changed {
		location = fromEnvironment
	}
	ctx, cancel := context.WithTimeout(cmd.Context(), completeWithin)
	defer cancel()
	engine := query.Engine{Store: store.Folder(location)}
	catalog, _ := engine.Catalog(ctx, query.Selection{})

	done := typed[:strings.LastIndex(typed, ",")+1]
	name, _, hasValue := strings.Cut(typed[len(done):], "=")
	directive := cobra.ShellCompDirectiveNoFileComp
	switch {
	case flag == "event":
		for _, event := range catalog.Events {
			choices = append(choices, event.Name)
		}
	case flag == "group-by":
		choices = slices.Sorted(maps.Keys(catalog.Labels))
	case hasValue:
		choices, done = catalog.Labels[name], done+name+"="
	default:
		for _, label := range slices.Sorted(maps.Keys(catalog.Labels)) {
			choices = append(choices, label+"=")
		}
		directive |= cobra.ShellCompDirectiveNoSpace
	}
	// Some shells expand what they are offered, and these names come from the fleet.
	choices = slices.DeleteFunc(choices, func(choice string) bool { return strings.Trim(choice, plainCharacters) != "" })
	for i := range choices {
		choices[i] = done + choices[i]
	}
	return choices, directive
}

const plainCharacters = "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ0123456789_.:/@+=-"

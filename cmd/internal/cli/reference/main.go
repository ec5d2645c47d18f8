// Command reference writes docs/commands.md from the commands' own help.
package main

//go:generate go run . ../../../../docs/commands.md

import (
	"fmt"
	"log"
	"os"
	"strings"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"

	"github.com/fleetprof/fleetprof/cmd/internal/cli"
)

const preface = `# Commands

<!-- Generated from the commands by 'go generate ./cmd/internal/cli/reference'. Edit their help instead. -->

Every flag can also come from the environment, as ` + "`FLEETPROF_READ_TOKEN` for `--read-token`" + `. Results go to standard output, and
progress and summaries to standard error. The exit status is 0, 1 for a failure, or 2 for wrong usage. ` + "`fleetprof --version`" + ` names the release.

For completion in bash, add ` + "`source <(fleetprof completion bash)` to `~/.bashrc`; `fleetprof completion --help`" + ` covers zsh, fish and PowerShell.
It completes commands, flags and their values, with the events and labels of a local store.

`

func main() {
	if len(os.Args) != 2 {
		log.Fatal("usage: reference FILE")
	}
	if err := os.WriteFile(os.Args[1], []byte(reference(cli.Root())), 0o666); err != nil {
		log.Fatal(err)
	}
}

func reference(root *cobra.Command) string {
	var index, sections strings.Builder
	for _, cmd := range leaves(root) {
		name := strings.TrimPrefix(cmd.CommandPath(), root.Name()+" ")
		fmt.Fprintf(&index, "| [`%s`](#%s) | %s |\n", name, strings.ReplaceAll(name, " ", "-"), cell(cmd.Short))
		fmt.Fprintf(&sections, "\n## %s\n\n```\n%s\n```\n\n%s\n", name, cmd.UseLine(), description(cmd))
		if cmd.Example != "" {
			fmt.Fprintf(&sections, "\n```sh\n%s\n```\n", strings.ReplaceAll("\n"+cmd.Example, "\n  ", "\n")[1:])
		}
		if cmd.HasAvailableFlags() {
			sections.WriteString("\n| Flag | Default | Meaning |\n|---|---|---|\n")
			cmd.Flags().VisitAll(func(flag *pflag.Flag) { sections.WriteString(flagRow(flag)) })
		}
	}
	return preface + "| Command | What it does |\n|---|---|\n" + index.String() + sections.String()
}

func leaves(cmd *cobra.Command) (found []*cobra.Command) {
	if !cmd.HasSubCommands() {
		return []*cobra.Command{cmd}
	}
	for _, below := range cmd.Commands() {
		if below.IsAvailableCommand() {
			found = append(found, leaves(below)...)
		}
	}
	return found
}

func description(cmd *cobra.Command) string {
	if cmd.Long == "" {
		return markdown(cmd.Short) + "."
	}
	return markdown(cmd.Long)
}

func flagRow(flag *pflag.Flag) string {
	if flag.Hidden {
		return ""
	}
	placeholder, usage := pflag.UnquoteUsage(flag)
	name := strings.TrimSpace("--" + flag.Name + " " + placeholder)
	if flag.Shorthand != "" {
		name = "-" + flag.Shorthand + ", " + name
	}
	return fmt.Sprintf("| `%s` | %s | %s |\n", name, defaultOf(flag), cell(usage))
}

// defaultOf leaves out what depends on the machine.
func defaultOf(flag *pflag.Flag) string {
	switch flag.Name {
	case "cache":
		return "`fleetprof` in the user's cache folder"
	case "spool":
		return "`/var/lib/fleetprof/spool` for root, else `fleetprof/spool` in the user's state folder"
	}
	switch flag.DefValue {
	case "", "0", "0s", "false", "[]":
		return ""
	}
	return "`" + flag.DefValue + "`"
}

// markdown keeps help text from being read as markup.
func markdown(text string) string {
	return strings.NewReplacer("*", `\*`, "<", `\<`, "~", `\~`, "\n-", "\n\\-").Replace(text)
}

func cell(text string) string {
	return strings.NewReplacer("|", `\|`, "\n", " ").Replace(markdown(text))
}

package cli

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net/http"
	"net/url"
	"os"
	"path/filepath"
	"runtime/debug"
	"strings"
	"time"

	"github.com/spf13/cobra"
	"golang.org/x/term"

	"github.com/fleetprof/fleetprof/cmd/internal/command"
	"github.com/fleetprof/fleetprof/cmd/internal/local"
	"github.com/fleetprof/fleetprof/cmd/internal/query"
	"github.com/fleetprof/fleetprof/cmd/internal/server/queryapi"
	"github.com/fleetprof/fleetprof/cmd/internal/target"
	"github.com/fleetprof/fleetprof/internal/archive"
	"github.com/fleetprof/fleetprof/internal/format/safetext"
	"github.com/fleetprof/fleetprof/internal/publish/httpclient"
	"github.com/fleetprof/fleetprof/internal/store"
)

// scanBytes is room for the row group in hand, beside the profile.
const scanBytes = 128 << 20

type queryFlags struct {
	store, output string
	server        target.Server
	memory        command.Size
}

func queryCommand() *cobra.Command {
	flags := queryFlags{memory: query.DefaultMaxBytes}
	cmd := &cobra.Command{
		Use:   "query",
		Short: "Merge stored samples into a table, a flame graph or a pprof",
		Long: `Merges the stored samples of one event into one profile. With no times it covers everything.

A time is RFC 3339, a date, or now-6h, and is UTC unless it names a zone. A range stops before --to.
Any of the --base flags compares with a second selection, by shares of each side's total or, with --absolute, by amounts.
Gauges such as inuse_space are averaged over time.`,
		Example: `  fleetprof query --select service=api --from now-6h
  fleetprof query --select 'arch=~"arm.*"' --format svg -o arm.svg
  fleetprof query --from now-1d --base-from now-8d --base-to now-7d
  fleetprof query --from now-1h --base-from now-1d --base-to now-1h --absolute --group-by service --format json
  fleetprof query --focus crc32 --group-by service,release`,
		Args: cobra.NoArgs,
		RunE: flags.run,
	}
	cmd.Flags().StringVar(&flags.store, "store", "fleetprof-data", "`FOLDER` or s3:// URL of the store")
	flags.server.Register(cmd)
	cmd.Flags().StringVarP(&flags.output, "output", "o", "-", "`FILE` to write, or - for standard output")
	cmd.Flags().Var(&flags.memory, "memory", "refuse a profile that needs more than this")
	for _, parameter := range query.Parameters() {
		if parameter.Switch {
			cmd.Flags().Bool(parameter.Name, false, parameter.Usage)
		} else {
			cmd.Flags().String(parameter.Name, parameter.Default, parameter.Usage)
		}
	}
	return cmd
}

func (f *queryFlags) run(cmd *cobra.Command, _ []string) error {
	values := url.Values{}
	for _, parameter := range query.Parameters() {
		if flag := cmd.Flag(parameter.Name); flag.Changed {
			values.Set(flag.Name, flag.Value.String())
		}
	}
	q, err := query.Parse(values, time.Now())
	if err != nil {
		return blameFlag(err)
	}
	if out, ok := cmd.OutOrStdout().(*os.File); ok && f.output == "-" && q.Format.Info().Binary && term.IsTerminal(int(out.Fd())) {
		return command.Usagef("--format %s is not text; give -o FILE, or a pipe", q.Format.Info().Name)
	}
	if f.server.URL != "" {
		return f.askServer(cmd, values)
	}
	bucket, err := query.OpenStore(cmd.Context(), f.store)
	if err != nil {
		return err
	}
	noteUncommitted(cmd, bucket)
	// Nearly all that a scan allocates dies with its row group, so the collector may rest until memory nears the bound.
	debug.SetGCPercent(400)
	debug.SetMemoryLimit(min(debug.SetMemoryLimit(-1), cmp.Or(int64(f.memory), query.DefaultMaxBytes)+scanBytes))
	engine := query.Engine{Store: bucket, MaxBytes: int64(f.memory)}
	answer, err := archive.Restarting(func() (*query.Answer, error) { return engine.Run(cmd.Context(), q) })
	if err != nil {
		return blameFlag(err)
	}
	return f.write(cmd, answer.Notes, answer.Write)
}

// noteUncommitted tells someone who reads a store beside its server that the server knows more.
func noteUncommitted(cmd *cobra.Command, bucket store.Bucket) {
	if batches := local.Uncommitted(cmd.Context(), bucket); batches > 0 {
		fmt.Fprintf(cmd.ErrOrStderr(), "The latest batches (%d) are not yet committed, and are left out; 'fleetprof status --wait' commits them, and 'fleetprof query --server' sees them.\n", batches)
	}
}

func blameFlag(err error) error {
	if fault, ok := errors.AsType[*query.ParameterError](err); ok {
		return command.Usagef("--%w", fault)
	}
	return err
}

func (f *queryFlags) askServer(cmd *cobra.Command, values url.Values) error {
	server, err := f.server.Client()
	if err != nil {
		return err
	}
	defer server.Close()
	response, err := server.Get(cmd.Context(), queryapi.QueryRoute+"?"+values.Encode())
	if err != nil {
		return err
	}
	defer response.Body.Close()
	if response.StatusCode != http.StatusOK || response.Header.Get("Content-Disposition") == "" {
		return queryRefusal(response)
	}
	return f.write(cmd, response.Header.Values(queryapi.NoteHeader), func(w io.Writer) error {
		_, err := io.Copy(w, response.Body)
		return err
	})
}

func queryRefusal(response *http.Response) error {
	body, _ := io.ReadAll(io.LimitReader(response.Body, 64<<10)) // Whatever came is shown.
	var answer struct{ Error string }
	switch {
	case json.Unmarshal(body, &answer) != nil || answer.Error == "":
		text := strings.Join(strings.Fields(string(body[:min(len(body), 500)])), " ")
		return &httpclient.Refusal{Server: response.Request.URL.Host, Status: response.StatusCode, Text: safetext.Printable(text)}
	case response.StatusCode == http.StatusBadRequest:
		return command.Usagef("--%s", safetext.Printable(answer.Error))
	default:
		return errors.New(safetext.Printable(answer.Error))
	}
}

func (f *queryFlags) write(cmd *cobra.Command, notes []string, fill func(io.Writer) error) error {
	for _, note := range notes {
		fmt.Fprintln(cmd.ErrOrStderr(), safetext.Printable(note))
	}
	return writeResult(cmd, f.output, fill)
}

// writeResult writes to a file, or to standard output for "-".
func writeResult(cmd *cobra.Command, path string, fill func(io.Writer) error) error {
	if path == "-" {
		return fill(cmd.OutOrStdout())
	}
	return writeOutput(cmd.Context(), path, fill)
}

// writeOutput replaces a plain file whole or not at all, and writes through a link, a pipe or a device.
func writeOutput(ctx context.Context, path string, fill func(io.Writer) error) error {
	if info, err := os.Lstat(path); err != nil || info.Mode().IsRegular() {
		return store.Folder(filepath.Dir(path)).Write(ctx, filepath.Base(path), fill)
	}
	file, err := os.OpenFile(path, os.O_WRONLY|os.O_CREATE|os.O_TRUNC, 0o666)
	if err != nil {
		return err
	}
	return errors.Join(fill(file), file.Close())
}

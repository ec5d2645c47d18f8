package cli

import (
	"errors"
	"fmt"
	"io"
	"net/url"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"time"

	"github.com/spf13/cobra"
	"golang.org/x/text/encoding/unicode"
	"golang.org/x/text/transform"

	"github.com/fleetprof/fleetprof/cmd/internal/command"
	"github.com/fleetprof/fleetprof/cmd/internal/query"
	"github.com/fleetprof/fleetprof/cmd/internal/query/sql"
)

// maxSQLBytes is far above what people write, and keeps a wrong pipe from filling memory.
const maxSQLBytes = 16 << 20

type sqlFlags struct {
	store, format, from, to, cache string
	memory                         command.Size
}

func sqlCommand() *cobra.Command {
	var flags sqlFlags
	cmd := &cobra.Command{
		Use:   "sql QUERY",
		Short: "Run DuckDB over the store, with the tables as views",
		Long: `Runs QUERY, or standard input for -, in an embedded DuckDB, and prints what its last statement gives.

The views are samples, hourly, daily and code. The table macros are functions(SOURCE), stacks(SOURCE),
callers(SOURCE, NAME) and callees(SOURCE, NAME), where SOURCE names a view or a WITH clause.

It needs a build with cgo, and without the noduckdb tag.`,
		Example: `  fleetprof sql "SELECT service, sum(value) / 1e9 AS seconds FROM samples WHERE event = 'cpu' GROUP BY ALL"
  fleetprof sql --from now-1d --format csv "FROM functions(hourly) LIMIT 20"`,
		Args: cobra.ExactArgs(1),
		RunE: flags.run,
	}
	if folder, err := os.UserCacheDir(); err == nil {
		flags.cache = filepath.Join(folder, "fleetprof")
	}
	cmd.Flags().StringVar(&flags.store, "store", "fleetprof-data", "`FOLDER` or s3:// URL of the store")
	cmd.Flags().StringVar(&flags.format, "format", "table", "`FORMAT`: table, csv or json")
	cmd.Flags().StringVar(&flags.from, "from", "", "first `TIME` that the views show: RFC 3339, a date, or now-6h")
	cmd.Flags().StringVar(&flags.to, "to", "", "`TIME` before which the views stop")
	cmd.Flags().StringVar(&flags.cache, "cache", flags.cache, "`FOLDER` for copies of the files of an S3 store")
	cmd.Flags().Var(&flags.memory, "memory", "memory past which DuckDB spills to disk (default: 80% of the machine's)")
	cmd.SetFlagErrorFunc(func(_ *cobra.Command, err error) error {
		if strings.Contains(err.Error(), "\n") {
			return errors.New("the query looks like a flag; put -- before one that begins with a comment")
		}
		return err
	})
	return cmd
}

func (f *sqlFlags) run(cmd *cobra.Command, args []string) error {
	format := strings.ToLower(strings.TrimSpace(f.format))
	if !slices.Contains(sql.Formats(), format) {
		return command.Usagef("--format: %.40q is not one of %s", f.format, strings.Join(sql.Formats(), ", "))
	}
	times, err := query.Parse(url.Values{"from": {f.from}, "to": {f.to}}, time.Now())
	if err != nil {
		return blameFlag(err)
	}
	statements, err := readSQL(args[0], cmd.InOrStdin())
	if err != nil {
		return err
	}
	bucket, err := query.OpenStore(cmd.Context(), f.store)
	if err != nil {
		return err
	}
	noteUncommitted(cmd, bucket)
	result, err := sql.Run(cmd.Context(), sql.Options{Store: bucket, From: times.From, To: times.To, Cache: f.cache, MaxBytes: int64(f.memory)}, statements)
	if err != nil {
		return err
	}
	return result.Write(cmd.OutOrStdout(), format)
}

func readSQL(argument string, stdin io.Reader) (string, error) {
	if argument == "-" {
		text, err := io.ReadAll(io.LimitReader(transform.NewReader(stdin, unicode.BOMOverride(transform.Nop)), maxSQLBytes+1))
		if err != nil {
			return "", err
		}
		argument = string(text)
	}
	switch {
	case len(argument) > maxSQLBytes:
		return "", fmt.Errorf("the query is over the limit of %d MiB", maxSQLBytes>>20)
	case strings.ContainsRune(argument, 0): // DuckDB would run what comes before it.
		return "", command.Usagef("the query holds a zero byte; save it as plain UTF-8")
	case strings.TrimSpace(argument) == "":
		return "", command.Usagef("the query is empty")
	}
	return argument, nil
}

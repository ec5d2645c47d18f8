package cli

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"github.com/spf13/cobra"

	"github.com/fleetprof/fleetprof/cmd/internal/command"
	"github.com/fleetprof/fleetprof/cmd/internal/target"
	"github.com/fleetprof/fleetprof/cmd/internal/terminal"
	"github.com/fleetprof/fleetprof/internal/archive"
	"github.com/fleetprof/fleetprof/internal/format/safetext"
	"github.com/fleetprof/fleetprof/symbolize"
)

func symbolsCommand() *cobra.Command {
	return command.Group("symbols", "Keep binaries and debug files in the store, by build ID",
		symbolsAddCommand(),
		symbolsListCommand(),
		symbolsMissingCommand(),
		symbolsRepairCommand(),
	)
}

// symbolStore is what the symbols commands need of a store.
type symbolStore interface {
	// add reports false if the store had as good a file. An error that matches [symbolize.ErrRejected] is the file's fault.
	add(ctx context.Context, source symbolize.Source) (bool, error)
	list(ctx context.Context) ([]symbolize.Stored, error)
	missing(ctx context.Context) (archive.MissingReport, error)
}

type bucketSymbols struct{ symbolize.Bucket }

func (b bucketSymbols) add(ctx context.Context, source symbolize.Source) (bool, error) {
	return symbolize.Add(ctx, b.Bucket, source)
}

func (b bucketSymbols) list(ctx context.Context) ([]symbolize.Stored, error) {
	return symbolize.List(ctx, b.Bucket)
}

func (b bucketSymbols) missing(ctx context.Context) (archive.MissingReport, error) {
	return archive.Restarting(func() (archive.MissingReport, error) { return archive.FindMissing(ctx, b.Bucket, archive.Request{}) })
}

// symbolStoreFlags say where the symbol store is.
type symbolStoreFlags struct {
	store  string
	server target.Server
}

func (f *symbolStoreFlags) register(cmd *cobra.Command) {
	cmd.Flags().StringVar(&f.store, "store", "fleetprof-data", "`FOLDER` or s3:// URL of the store")
	f.server.Register(cmd)
}

func (f *symbolStoreFlags) open(cmd *cobra.Command) (symbolStore, error) {
	if f.server.URL != "" {
		server, err := f.server.Client()
		return serverSymbols{server}, err
	}
	f.warnIfAbsent(cmd)
	bucket, err := symbolize.OpenStore(cmd.Context(), f.store)
	return bucketSymbols{bucket}, err
}

func (f *symbolStoreFlags) isAbsentFolder() bool {
	_, err := os.Stat(f.store)
	return !strings.Contains(f.store, "://") && errors.Is(err, fs.ErrNotExist)
}

// warnIfAbsent is no error, since symbols may be added before the first samples.
func (f *symbolStoreFlags) warnIfAbsent(cmd *cobra.Command) {
	if folder, err := filepath.Abs(f.store); err == nil && f.isAbsentFolder() {
		fmt.Fprintf(cmd.ErrOrStderr(), "warning: there is no store at %s, so this works on a new, empty one; for the store that has your samples, give --store or --server\n", safetext.Printable(folder))
	}
}

func symbolsAddCommand() *cobra.Command {
	var where symbolStoreFlags
	var table string
	cmd := &cobra.Command{
		Use:   "add PATH...",
		Short: "Store binaries and debug files",
		Long: `Stores the ELF files at each PATH, a file or a folder searched at any depth. The dwz, .dwo and .dwp
files that they refer to, and a BINARY.unwind_cfi_32_v2 beside a binary, are stored with them.

Both a stripped binary and its debug file are kept. A better file is never replaced by a worse one.`,
		Example: "  fleetprof symbols add build/ /usr/lib/debug\n  fleetprof symbols add libchrome.so --unwind-table unwind_cfi_32_v2",
		Args:    cobra.MinimumNArgs(1),
		RunE: func(cmd *cobra.Command, paths []string) error {
			sources, skipped, err := inventory(cmd.Context(), paths, table)
			if err != nil {
				return err
			}
			if len(sources) == 0 && len(skipped) == 1 {
				return skipped[0]
			}
			if len(sources)+len(skipped) == 0 {
				return fmt.Errorf("%s holds no ELF file; give binaries or debug files, unpacked", paths[0])
			}
			to, err := where.open(cmd)
			if err != nil {
				return err
			}
			return addSymbols(cmd, to, sources, skipped)
		},
	}
	where.register(cmd)
	cmd.Flags().StringVar(&table, "unwind-table", "", "`FILE` with Chromium's compact unwind table for the one binary at PATH")
	return cmd
}

func inventory(ctx context.Context, paths []string, table string) (sources []symbolize.Source, skipped []error, err error) {
	symbolizer, err := symbolize.New(symbolize.Options{Paths: paths, Local: true})
	if err != nil {
		return nil, nil, err
	}
	defer symbolizer.Close()
	if sources, skipped, err = symbolizer.Inventory(ctx); err != nil || table == "" || len(sources) == 0 {
		return sources, skipped, err
	}
	var ids []string
	for _, source := range sources {
		if source.Kind != symbolize.KindSupplement && !slices.Contains(ids, source.BuildID) {
			ids = append(ids, source.BuildID)
		}
	}
	if len(ids) != 1 {
		return nil, nil, command.Usagef("--unwind-table needs the files of one binary, but there are %d", len(ids))
	}
	named, err := symbolize.UnwindTable(ids[0], table)
	sources = slices.DeleteFunc(sources, func(s symbolize.Source) bool { return s.Kind == symbolize.KindUnwindTable })
	return append(sources, named), skipped, err
}

// addSymbols goes on past a bad file, and stops at a fault of the store.
func addSymbols(cmd *cobra.Command, to symbolStore, sources []symbolize.Source, skipped []error) error {
	var added, had int64
	for _, source := range sources {
		outcome := "added"
		switch isNew, err := to.add(cmd.Context(), source); {
		case errors.Is(err, symbolize.ErrRejected):
			skipped = append(skipped, err)
			continue
		case err != nil:
			return err
		case isNew:
			added++
		default:
			outcome = "known"
			had++
		}
		fmt.Fprintf(cmd.OutOrStdout(), "%s  %s  %-12s  %s\n", outcome, source.BuildID, source.Kind, safetext.Printable(source.Path))
		if err := context.Cause(cmd.Context()); err != nil {
			return err
		}
	}
	for _, reason := range skipped {
		fmt.Fprintf(cmd.ErrOrStderr(), "warning: %s\n", safetext.Printable(reason.Error()))
	}
	fmt.Fprintf(cmd.ErrOrStderr(), "Added %s; the store had %d already, or better.\n", terminal.Counted(added, "file"), had)
	if len(skipped) > 0 {
		return fmt.Errorf("%s could not be stored", terminal.Counted(int64(len(skipped)), "file"))
	}
	return nil
}

func symbolsListCommand() *cobra.Command {
	var where symbolStoreFlags
	var asJSON bool
	cmd := &cobra.Command{
		Use:   "list",
		Short: "List the stored files and what each holds",
		Args:  cobra.NoArgs,
		RunE: func(cmd *cobra.Command, _ []string) error {
			from, err := where.open(cmd)
			if err != nil {
				return err
			}
			files, err := from.list(cmd.Context())
			switch {
			case err != nil:
				return err
			case asJSON:
				return json.NewEncoder(cmd.OutOrStdout()).Encode(append([]symbolize.Stored{}, files...))
			case len(files) == 0:
				fmt.Fprintln(cmd.ErrOrStderr(), "The store has no symbol files. Add some with 'fleetprof symbols add'.")
				return nil
			default:
				return terminal.PrintStored(cmd.OutOrStdout(), files)
			}
		},
	}
	where.register(cmd)
	cmd.Flags().BoolVar(&asJSON, "json", false, "print a JSON array")
	return cmd
}

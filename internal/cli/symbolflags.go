package cli

import (
	"os"
	"path/filepath"
	"slices"
	"strings"

	"github.com/spf13/cobra"

	"github.com/fleetprof/fleetprof/symbolize"
)

// symbolFlags are the flags of every command that names code.
type symbolFlags struct {
	paths    []string
	cache    string
	cacheMiB int64
}

func (f *symbolFlags) register(cmd *cobra.Command) {
	var cache string
	if folder, err := os.UserCacheDir(); err == nil {
		cache = filepath.Join(folder, "fleetprof")
	}
	flags := cmd.Flags()
	flags.StringArrayVar(&f.paths, "symbols", nil, "`PATH` of a binary or debug file, or of a folder to search at any depth (repeats)")
	flags.StringVar(&f.cache, "cache", cache, "`FOLDER` for symbol indexes and fetched files")
	flags.Int64Var(&f.cacheMiB, "cache-mib", 10<<10, "size of the cache in `MIB`; the least recently used files go first")
}

// options leaves Store and Local to the caller.
func (f *symbolFlags) options() symbolize.Options {
	return symbolize.Options{
		Paths: slices.Clone(f.paths), Cache: f.cache, CacheBytes: f.cacheMiB << 20,
		DebuginfodURLs: strings.Fields(os.Getenv("DEBUGINFOD_URLS")),
	}
}

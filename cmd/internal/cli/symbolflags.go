package cli

import (
	"os"
	"path/filepath"
	"slices"
	"strings"

	"github.com/spf13/cobra"

	"github.com/fleetprof/fleetprof/cmd/internal/command"
	"github.com/fleetprof/fleetprof/symbolize"
)

// symbolFlags are the flags of every command that names code.
type symbolFlags struct {
	paths     []string
	cache     string
	cacheSize command.Size
}

func (f *symbolFlags) register(cmd *cobra.Command) {
	var cache string
	if folder, err := os.UserCacheDir(); err == nil {
		cache = filepath.Join(folder, "fleetprof")
	}
	flags := cmd.Flags()
	flags.StringArrayVar(&f.paths, "symbols", nil, "`PATH` of a binary or debug file, or of a folder to search at any depth (repeats)")
	flags.StringVar(&f.cache, "cache", cache, "`FOLDER` for symbol indexes, unwind rules and fetched files")
	f.cacheSize = 10 << 30
	flags.Var(&f.cacheSize, "cache-size", "`SIZE` of the cache; the least recently used files go first")
}

// options leaves Store and Local to the caller.
func (f *symbolFlags) options() symbolize.Options {
	return symbolize.Options{
		Paths: slices.Clone(f.paths), Cache: f.cache, CacheBytes: int64(f.cacheSize),
		DebuginfodURLs: strings.Fields(os.Getenv("DEBUGINFOD_URLS")),
	}
}

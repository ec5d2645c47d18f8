package cli

import (
	"cmp"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"slices"

	"github.com/spf13/cobra"

	"github.com/fleetprof/fleetprof/cmd/internal/terminal"
	"github.com/fleetprof/fleetprof/internal/autofdo/derive"
	"github.com/fleetprof/fleetprof/internal/autofdo/nightly"
	"github.com/fleetprof/fleetprof/internal/format/safetext"
	"github.com/fleetprof/fleetprof/internal/store"
	"github.com/fleetprof/fleetprof/symbolize"
)

// afdoPrevious finds the last good profile for afdo create.
type afdoPrevious struct {
	flag  string
	store store.Bucket // nil if the samples are not from one
	found string       // where it was
}

func (p *afdoPrevious) register(cmd *cobra.Command) {
	cmd.Flags().StringVar(&p.flag, "previous", "", "`FILE` of the profile that samples of an optimized build revise, or none (default: the one that built --binary, or else the store's)")
}

func (p *afdoPrevious) finder(cmd *cobra.Command, symbolizer *symbolize.Symbolizer, wanted derive.Wanted) func(*derive.Build, string) (*derive.Previous, error) {
	return func(newest *derive.Build, builtWith string) (previous *derive.Previous, err error) {
		if p.flag == "none" {
			return nil, nil
		}
		if p.found = p.flag; p.found != "" {
			profile, _, err := readAFDO(cmd, p.found)
			return &derive.Previous{Profile: profile}, err
		}
		// A path inside a binary is followed only if the user has named that file.
		if wanted.BuildID != "" {
			if p.found = findProfile(builtWith, wanted.Name); p.found != "" {
				profile, _, err := readAFDO(cmd, p.found)
				if err == nil {
					return &derive.Previous{Profile: profile}, nil
				}
				fmt.Fprintf(cmd.ErrOrStderr(), "warning: cannot use the profile that built the binary: %s\n", safetext.Printable(err.Error()))
			}
		}
		if p.store != nil {
			var key string
			previous, key, err = nightly.Previous(cmd.Context(), p.store, symbolizer, newest)
			p.found = p.store.Location(key)
		}
		return previous, err
	}
}

// findProfile looks for the file that a compiler was given: from the binary's folder, and from here.
func findProfile(builtWith, binary string) string {
	paths := []string{builtWith}
	if !filepath.IsAbs(builtWith) {
		paths = []string{filepath.Join(filepath.Dir(binary), builtWith), "." + string(filepath.Separator) + builtWith}
	}
	for _, path := range paths {
		if info, err := os.Stat(path); err == nil && info.Mode().IsRegular() {
			return path
		}
	}
	return ""
}

func (p *afdoPrevious) summarize(w io.Writer, r *derive.Result) {
	if r.Basis != nil {
		basis := "the plain builds"
		if r.Basis.Previous {
			basis = cmp.Or(safetext.Printable(p.found), basis)
		}
		fmt.Fprintf(w, "Kept the counts of %s, and revised %s by the samples of the optimized build.\n", basis, terminal.Counted(int64(r.Basis.Revised), "function"))
	}
	optimized := slices.ContainsFunc(r.Builds, func(b *derive.BuildReport) bool { return b.Optimized })
	if optimized && (r.Basis == nil || r.Basis.Optimized) {
		fmt.Fprintln(w, "warning: these counts are of a build that was optimized with a profile, and may make code slower; give that profile as --previous, or sample a plain build")
	}
	if r.Fit.Share < defaultMinFit/100.0 {
		fmt.Fprintf(w, "warning: only %.1f%% of the counts could be carried over to build %s\n", 100*r.Fit.Share, r.Fit.BuildID)
	}
}

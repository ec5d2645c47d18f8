package cli

import (
	"fmt"
	"os"
	"path/filepath"

	"github.com/spf13/cobra"

	"github.com/fleetprof/fleetprof/cmd/internal/ondemand"
	"github.com/fleetprof/fleetprof/internal/format/safetext"
	"github.com/fleetprof/fleetprof/sinks/afdo"
)

// afdoPrevious finds the last good profile for afdo create.
type afdoPrevious struct{ flag string }

func (p *afdoPrevious) register(cmd *cobra.Command) {
	cmd.Flags().StringVar(&p.flag, "previous", "", "`FILE` of the profile that samples of an optimized build revise, or none (default: the one that built --binary, or else the store's)")
}

// apply has a request look among local files first.
func (p *afdoPrevious) apply(cmd *cobra.Command, request *ondemand.Request) {
	request.NoPrevious = p.flag == "none"
	request.FindPrevious = func(builtWith string) (*afdo.Profile, string, error) {
		if p.flag != "" {
			profile, _, err := readAFDO(cmd, p.flag)
			return profile, p.flag, err
		}
		// A path inside a binary is followed only if the user has named that file.
		if request.Wanted.BuildID != "" {
			if path := findProfile(builtWith, request.Wanted.Name); path != "" {
				profile, _, err := readAFDO(cmd, path)
				if err == nil {
					return profile, path, nil
				}
				fmt.Fprintf(cmd.ErrOrStderr(), "warning: cannot use the profile that built the binary: %s\n", safetext.Printable(err.Error()))
			}
		}
		return nil, "", nil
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

package nightly

import (
	"context"
	"regexp"
	"slices"

	"github.com/fleetprof/fleetprof/internal/autofdo/derive"
	"github.com/fleetprof/fleetprof/symbolize"
)

// versionedLibrary matches libq.so, libq.so.1.2.0 and libq-1.2.so.
var versionedLibrary = regexp.MustCompile(`^(.+?)([-._]\d[\d.]*)?\.so(\..*)?$`)

// libraryStem returns what the file names of a library's versions have in common. Any other name stays as it is.
func libraryStem(name string) string { return versionedLibrary.ReplaceAllString(name, "$1.so") }

// withSONAMEs adds each build of a library once more, under its SONAME. That name outlives the releases,
// so the build of the next one knows what to fetch.
func withSONAMEs(ctx context.Context, symbolizer *symbolize.Symbolizer, builds []*derive.Build) ([]*derive.Build, error) {
	for _, build := range builds {
		soname, err := derive.SONAME(ctx, symbolizer, build)
		if err != nil {
			return nil, err
		}
		renamed := *build
		renamed.Name = derive.BinaryName(soname)
		listed := slices.ContainsFunc(builds, func(b *derive.Build) bool { return b.Name == renamed.Name && b.BuildID == build.BuildID })
		if soname != "" && !listed {
			builds = append(builds, &renamed)
		}
	}
	return builds, nil
}

package assemble

import (
	"cmp"

	"github.com/fleetprof/fleetprof/ingest/internal/track"
	"github.com/fleetprof/fleetprof/schemas/batch"
)

const (
	// releaseDigits is how much of a build ID names a release.
	releaseDigits = 12
	// releaseBytes bounds what labelReleases adds to a series.
	releaseBytes = 2*batch.MaxBuildIDBytes + 64
)

// labelReleases gives each series its executable's build ID, and a release if it has none.
// That waits for the end of the batch, since the first samples of an exec precede the executable's mapping.
func (a *Assembler) labelReleases() {
	for key, index := range a.pending.series {
		series, executable := a.pending.batch.Series[index], key.executable
		if key.program != nil {
			executable = key.program.Executable
		}
		id := a.buildIDOf(executable, key.arch)
		if id != "" && series.Labels["build_id"] == "" {
			series.Labels["build_id"] = id
		}
		if release := cmp.Or(series.Labels["release"], id[:min(len(id), releaseDigits)], a.DefaultRelease); release != "" {
			series.Labels["release"] = release
		}
	}
}

func (a *Assembler) buildIDOf(b *track.Binary, arch batch.Arch) string {
	if b == nil {
		return ""
	}
	if b.BuildID == "" && !b.Described && a.Describe != nil && b.Origin == batch.Origin_ORIGIN_FILE {
		a.Describe(b, arch)
		b.Described = true
	}
	return b.BuildID
}

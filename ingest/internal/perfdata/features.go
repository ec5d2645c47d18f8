package perfdata

import (
	"cmp"
	"strings"

	"github.com/fleetprof/fleetprof/ingest/internal/assemble"
	"github.com/fleetprof/fleetprof/ingest/internal/perfevent"
	"github.com/fleetprof/fleetprof/ingest/internal/track"
	"github.com/fleetprof/fleetprof/internal/elfimage/buildid"
)

// The feature sections that matter here: HEADER_* in perf, FEAT_* in simpleperf.
const (
	featureBuildID    = 2
	featureHostname   = 3
	featureArch       = 6
	featureEventDesc  = 12
	featureSampleTime = 21
	featureDirFormat  = 24
	featureClockData  = 29

	featureFiles      = 128
	featureMetaInfo   = 129
	featureFiles2     = 132
	featureBranchList = 133
)

// miscBuildIDSize says that a build-ID record states the ID's length.
const miscBuildIDSize = 1 << 15

// readFeature reads one feature section, and reports whether it was sound.
func (r *reader) readFeature(feature uint64, data []byte) bool {
	c := perfevent.Cursor{Rest: data}
	switch feature {
	case featureBuildID:
		return r.readBuildIDs(data)
	case featureHostname:
		r.assembler.Host = sizedText(&c)
	case featureArch:
		r.assembler.Arch = assemble.ParseArch(sizedText(&c))
	case featureEventDesc:
		r.readEventNames(&c)
	case featureSampleTime:
		_, r.clock.lastSample = c.U64(), c.U64()
	case featureDirFormat:
		r.hasParts = true
	case featureClockData:
		if _, wall, own := c.U64(), c.U64(), c.U64(); !c.Short && wall != 0 {
			r.assembler.ClockOffset, r.clock.exact = int64(wall-own), true
		}
	case featureMetaInfo:
		r.readMetaInfo(&c)
	case featureBranchList: // simpleperf record --decode-etm keeps it in place of the trace.
		r.trace.seen = true
	case featureFiles:
		return r.readFiles(data, parseFile)
	case featureFiles2:
		return r.readFiles(data, parseFile2)
	}
	return !c.Short
}

// sizedText reads a length, and that many bytes of text padded with zeros.
func sizedText(c *perfevent.Cursor) string {
	text := perfevent.Cursor{Rest: c.Bytes(uint64(c.U32()))}
	return text.Text()
}

func (r *reader) readBuildIDs(data []byte) bool {
	for len(data) >= perfevent.HeaderBytes {
		size := perfevent.Record(data).Size()
		if size < perfevent.HeaderBytes || size > len(data) || !r.readBuildID(data[:size]) {
			return false
		}
		data = data[size:]
	}
	return len(data) == 0
}

func (r *reader) readBuildID(record perfevent.Record) bool {
	c := record.Body()
	_, id, path := c.U32(), c.Bytes(24), c.Text()
	if c.Short {
		return false
	}
	size := byte(20)
	if record.Misc()&miscBuildIDSize != 0 {
		size = min(id[20], size)
	}
	if record.Mode() <= perfevent.ModeUser {
		r.buildIDs[path] = buildid.FromRecorded(id[:size])
	}
	// perf lists the kernel under the path of its vmlinux, if it found one.
	if isModule := strings.HasPrefix(path, "[") || strings.Contains(path, ".ko"); record.Mode() == perfevent.ModeKernel && !isModule {
		r.buildIDs[track.KernelPath] = cmp.Or(r.buildIDs[track.KernelPath], r.buildIDs[path])
	}
	return true
}

// readEventNames reads the descriptions of the events, which are in the order of their attributes.
func (r *reader) readEventNames(c *perfevent.Cursor) {
	count, attrSize := c.U32(), c.U32()
	for i := 0; uint32(i) < count && i < len(r.events.List); i++ {
		c.Bytes(uint64(attrSize))
		n := c.U32()
		name, ids := sizedText(c), c.Words(uint64(n), 1)
		if c.Short {
			return
		}
		event := r.events.List[i]
		if ids.Len() > 0 && r.events.ByID(ids.At(0)) != nil {
			event = r.events.ByID(ids.At(0))
		}
		event.Name = name
	}
}

package archive

import (
	"bytes"
	"cmp"
	"context"
	"slices"
	"strings"

	"github.com/apache/arrow/go/v17/arrow"
	"golang.org/x/sync/errgroup"

	"github.com/fleetprof/fleetprof/internal/advice"
	"github.com/fleetprof/fleetprof/internal/elfimage/buildid"
	"github.com/fleetprof/fleetprof/internal/limit/saturate"
	"github.com/fleetprof/fleetprof/internal/store"
	"github.com/fleetprof/fleetprof/internal/table/columns"
	"github.com/fleetprof/fleetprof/symbolize"
)

// Missing is a user binary in which archived frames have no name.
type Missing struct {
	// BuildID is empty if the capture gave none.
	BuildID string `json:"build_id"`
	Binary  string `json:"binary"`
	// Samples counts those with a nameless frame in the binary, and LeafSamples those where that is the leaf.
	Samples     int64 `json:"samples"`
	LeafSamples int64 `json:"leaf_samples"`
	// Stored says what the symbol store has for it: "nothing", "binary", "symbols" or "dwarf".
	Stored string `json:"stored"`
	// NextStep says what gives the frames their names.
	NextStep string `json:"next_step"`
}

// MissingReport ranks binaries by the samples that their lack of names costs.
type MissingReport struct {
	// Samples counts all that were looked at.
	Samples  int64     `json:"samples"`
	Binaries []Missing `json:"binaries"`
}

// FindMissing looks for nameless frames in the selected samples.
func FindMissing(ctx context.Context, bucket store.Bucket, request Request) (MissingReport, error) {
	report, found := MissingReport{Binaries: []Missing{}}, map[[2]string]*Missing{}
	request.Table, request.only = Samples, []string{"samples", "frame_kinds", "binaries", "build_ids"}
	err := ScanGroups(ctx, bucket, request, func(group *Group) error {
		record, err := group.Record("samples", "frame_kinds")
		if err != nil {
			return err
		}
		for _, count := range columns.Named(record, "samples").Leaves[0].Int64s {
			report.Samples = saturate.Add(report.Samples, count)
		}
		if !bytes.ContainsRune(columns.Named(record, "frame_kinds").Leaves[0].Dictionary.Bytes, unnamedKind) {
			return nil
		}
		if record, err = group.Record("samples", "frame_kinds", "binaries", "build_ids"); err == nil {
			countMissing(record, found)
		}
		return err
	})
	if err != nil {
		return report, err
	}
	const lookUpsAtOnce = 16
	lookUps, ctx := errgroup.WithContext(ctx)
	lookUps.SetLimit(lookUpsAtOnce)
	for _, binary := range found {
		lookUps.Go(func() (err error) {
			binary.Stored, err = stored(ctx, bucket, binary.BuildID)
			return err
		})
	}
	if err := lookUps.Wait(); err != nil {
		return report, err
	}
	for _, binary := range found {
		binary.NextStep = binary.nextStep()
		report.Binaries = append(report.Binaries, *binary)
	}
	slices.SortFunc(report.Binaries, func(a, b Missing) int {
		return cmp.Or(cmp.Compare(b.Samples, a.Samples), strings.Compare(a.Binary, b.Binary), strings.Compare(a.BuildID, b.BuildID))
	})
	return report, nil
}

// unnamedKind is the letter of a nameless user frame in the frame_kinds column.
const unnamedKind = '?'

func countMissing(record arrow.Record, found map[[2]string]*Missing) {
	samples, kinds := columns.Named(record, "samples"), columns.Named(record, "frame_kinds")
	binaries, buildIDs := columns.Named(record, "binaries"), columns.Named(record, "build_ids")
	var inRow []*Missing
	for row := range int(record.NumRows()) {
		inRow = inRow[:0]
		leaf, end := binaries.Span(row)
		for fromRoot, kind := range []byte(kinds.Text(row)) {
			i := end - 1 - fromRoot
			if kind != unnamedKind || i < leaf || binaries.Text(i) == "" {
				continue
			}
			binary := missingEntry(found, buildIDs.Text(i), binaries.Text(i))
			if !slices.Contains(inRow, binary) {
				inRow = append(inRow, binary)
				binary.Samples = saturate.Add(binary.Samples, samples.Int64(row))
			}
			if i == leaf {
				binary.LeafSamples = saturate.Add(binary.LeafSamples, samples.Int64(row))
			}
		}
	}
}

// missingEntry gives one entry to a build ID, under whatever paths hosts have it.
func missingEntry(found map[[2]string]*Missing, buildID, path string) *Missing {
	key := [2]string{buildID, ""}
	if buildID == "" {
		key[1] = path
	}
	if found[key] == nil {
		found[[2]string{strings.Clone(key[0]), strings.Clone(key[1])}] = &Missing{BuildID: strings.Clone(buildID), Binary: strings.Clone(path)}
	}
	return found[key]
}

func stored(ctx context.Context, bucket store.Bucket, buildID string) (string, error) {
	if buildID == "" {
		return "nothing", nil
	}
	held, err := symbolize.Held(ctx, bucket, buildID)
	switch content := held.Content(); {
	case content.Has(symbolize.ContentDWARF):
		return "dwarf", err
	case content.Has(symbolize.ContentSymbols):
		return "symbols", err
	case content.Has(symbolize.ContentCode):
		return "binary", err
	default:
		return "nothing", err
	}
}

func (m *Missing) nextStep() string {
	switch code := advice.CodeOf(m.Binary, "", func() string { return "" }); {
	case code == advice.VDSO && m.Stored == "nothing":
		return "the vDSO is part of the host's kernel, and has no file to add; sample with record or agent, which read it from memory"
	case code == advice.VDSO:
		return "nothing; the kernel's vDSO names only the functions that it exports"
	case code == advice.JIT && m.BuildID == "":
		return "this code was made at run time, so archived rows cannot be named; have the runtime write a perf-PID.map"
	case m.BuildID == "":
		return "the capture gave no build ID, so archived rows cannot be named; link with --build-id and record with --buildid-mmap"
	case m.BuildID == buildid.UnknownLayout(buildid.Shared(m.BuildID)):
		return "the capture fitted no one known layout by BOLT, so archived rows cannot be named; add the very binary before its captures, or sample with fleetprof agent"
	case m.Stored == "nothing":
		return "fleetprof symbols add BINARY-OR-DEBUG-FILE, then fleetprof symbols repair"
	case m.Stored == "binary":
		return "fleetprof symbols add DEBUG-FILE, then fleetprof symbols repair"
	default:
		return "fleetprof symbols repair; what stays nameless is code that the stored files do not describe"
	}
}

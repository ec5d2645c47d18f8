// Package convert owns the formats whose stacks are already unwound: pprof,
// jemalloc's dumps, folded text, OTLP, Java Flight Recorder's and the text of simpleperf inject.
// It tells them apart, and turns them into batches.
//
// Each input is checked whole before its first batch is emitted.
package convert

import (
	"cmp"
	"context"
	"encoding/hex"
	"errors"
	"fmt"
	"maps"
	"math"
	"slices"
	"strings"
	"time"
	"unicode/utf8"

	"github.com/fleetprof/fleetprof/internal/elfimage/buildid"
	"github.com/fleetprof/fleetprof/internal/format/safetext"
	"github.com/fleetprof/fleetprof/schemas/batch"
)

// ErrTooLarge means that an input is over a limit on its size.
var ErrTooLarge = errors.New("the input is too large")

// bytesPerEntry relates the limit on an input's entries to that on its bytes. Real
// entries are larger; a flood of empty ones would take a hundred times its size in memory.
const bytesPerEntry = 16

// Target is where a profile's samples go. Use one for each input.
type Target struct {
	// Context, if set, ends the work, and is charged for its memory.
	Context context.Context
	// Labels override the profile's own. "service" and "host" set those fields.
	Labels map[string]string
	// Time is for a profile that has none.
	Time time.Time
	// Sender is the address that an upload came from.
	Sender string
	// Identify, if set, gives the build ID of a binary that has unnamed frames and no ID.
	Identify func(path string, arch batch.Arch) string
	// MaxBytes is the limit that the input's size was held to. The limit on its entries follows from it.
	MaxBytes int64
	// Emit receives each batch, and may keep it.
	Emit func(*batch.Batch) error

	// Samples and Warnings are results.
	Samples  int64
	Warnings []string

	builder *batch.Builder
	bounds  bounds
}

// Any converts a profile in any of the formats.
func (t *Target) Any(data []byte) (Format, error) {
	format := Sniff(data, true)
	switch format {
	case FormatFolded:
		return format, t.Folded(data, Measure{Event: "samples", Unit: "count", Scale: 1})
	case FormatInject:
		return format, t.Inject(data)
	case FormatJFR:
		return format, t.JFR(data, JFRUpload{})
	case FormatOTLP:
		return format, t.OTLP(data, isText(data))
	case FormatPprof:
		if jemallocStart.MatchString(lines(data[:min(len(data), headBytes)])) {
			format = FormatJemalloc
		}
		p, err := t.ReadPprof(data)
		if err != nil {
			return format, err
		}
		return format, t.Pprof(p, nil)
	}
	return "", unrecognized(data)
}

func (t *Target) checkEntries(n int) error {
	if limit := t.MaxBytes / bytesPerEntry; int64(n) > limit {
		return fmt.Errorf("%w: it has %d entries, and the limit is %d; send it in smaller parts", ErrTooLarge, n, limit)
	}
	return nil
}

func (t *Target) warn(format string, args ...any) {
	if text := fmt.Sprintf(format, args...); !slices.Contains(t.Warnings, text) {
		t.Warnings = append(t.Warnings, text)
	}
}

func (t *Target) add(e batch.Entry) error {
	if t.builder == nil {
		t.builder = batch.NewBuilder(t.hold)
	}
	if len(e.Stack) > batch.MaxDepth {
		e.Stack = e.Stack[:batch.MaxDepth]
		t.warn("some stacks were cut to their innermost %d frames", batch.MaxDepth)
	}
	t.Samples += min(e.Count, math.MaxInt64-t.Samples)
	if err := t.builder.Add(e); err != nil {
		return t.settle(err)
	}
	return nil
}

func (t *Target) flush() error {
	if t.builder == nil {
		return nil
	}
	return t.settle(t.builder.Flush())
}

// maxOwnLabels leaves a series room for the labels that its input brings.
const maxOwnLabels = batch.MaxLabels / 2

// CheckLabels checks the labels that a user gives for an input.
func CheckLabels(labels map[string]string) error {
	if len(labels) > maxOwnLabels {
		return fmt.Errorf("%d labels were given, and the limit is %d", len(labels), maxOwnLabels)
	}
	for key, value := range labels {
		if key == "" || max(len(key), len(value)) > batch.MaxLabelBytes || !utf8.ValidString(key) || !utf8.ValidString(value) {
			return fmt.Errorf("label %.64q: it needs a name, and name and value must be UTF-8 of at most %d bytes", key, batch.MaxLabelBytes)
		}
	}
	return nil
}

// label fills in the labels of a series: own, overridden by the target's.
func (t *Target) label(series *batch.Series, own map[string]string) {
	labels := make(map[string]string, len(own)+len(t.Labels))
	maps.Copy(labels, t.Labels)
	for _, key := range slices.Sorted(maps.Keys(own)) {
		if _, given := labels[safetext.Text(key)]; given || key == "" {
			continue
		}
		if len(labels) == batch.MaxLabels {
			t.warn("some samples have more than %d labels; the others were dropped", batch.MaxLabels)
			break
		}
		labels[safetext.Text(key)] = safetext.Text(own[key])
	}
	series.Process = cmp.Or(safetext.Text(series.Process), "unknown")
	series.Service, series.Host = cmp.Or(labels["service"], series.Process), labels["host"]
	delete(labels, "service")
	delete(labels, "host")
	series.Labels = labels
	t.cutNumericLabels(series)
}

func (t *Target) cutNumericLabels(series *batch.Series) {
	if len(series.NumericLabels) > batch.MaxLabels {
		series.NumericLabels = series.NumericLabels[:batch.MaxLabels]
		t.warn("some samples have more than %d labels; the others were dropped", batch.MaxLabels)
	}
}

// newBinary returns the binary of a mapping. An ID that is not hexadecimal, such as Go's own, is none.
func newBinary(path, buildID string) *batch.Binary {
	binary := &batch.Binary{Path: safetext.Text(strings.TrimSuffix(path, " (deleted)"))}
	if id, err := hex.DecodeString(buildID); err == nil && len(id) <= batch.MaxBuildIDBytes {
		binary.BuildId = buildid.FromRecorded(id)
	}
	switch {
	case strings.HasPrefix(path, "[kernel"), path == "vmlinux":
		binary.Origin = batch.Origin_ORIGIN_KERNEL
	case path == "[vdso]", strings.HasPrefix(path, "linux-vdso"):
		binary.Origin = batch.Origin_ORIGIN_VDSO
	}
	return binary
}

// identify gives a build ID to each binary that has none, and has frames without names.
func (t *Target) identify(frames []*batch.Frame) {
	asked := map[*batch.Binary]bool{}
	for _, frame := range frames {
		if b := frame.Binary; t.Identify != nil && b != nil && b.BuildId == "" && len(frame.Lines) == 0 && !asked[b] {
			asked[b], b.BuildId = true, t.Identify(b.Path, batch.Arch_ARCH_UNKNOWN)
		}
	}
}

// addLine names a frame further. A line without a function's name says nothing.
func addLine(frame *batch.Frame, name, systemName, file string, line, startLine int64) {
	if cmp.Or(name, systemName) == "" || len(frame.Lines) == batch.MaxInlineDepth {
		return
	}
	name, systemName, file = lineTexts(name, systemName, file)
	frame.Lines = append(frame.Lines, &batch.Line{Function: name, SystemName: systemName, File: file, Line: lineNumber(line), StartLine: lineNumber(startLine)})
}

// lineTexts returns a function's texts as a batch has them.
func lineTexts(name, systemName, file string) (_, _, _ string) {
	if name = cmp.Or(name, systemName); systemName == name {
		systemName = ""
	}
	return safetext.Name(name), safetext.Name(systemName), safetext.Text(file)
}

func lineNumber(n int64) uint32 { return uint32(min(max(n, 0), math.MaxUint32)) }

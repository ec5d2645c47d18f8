package convert

import (
	"bytes"
	"fmt"
	"io"
	"math"
	"strconv"
	"strings"

	"golang.org/x/text/encoding/unicode"
	"golang.org/x/text/transform"

	"github.com/fleetprof/fleetprof/internal/folded"
	"github.com/fleetprof/fleetprof/schemas/batch"
)

// maxKnownFrames bounds the names that are remembered from line to line.
const maxKnownFrames = 1 << 18

// Text decodes text as its byte order mark says. Without one it changes nothing.
func Text(r io.Reader) io.Reader {
	return transform.NewReader(r, unicode.BOMOverride(transform.Nop))
}

var lineEnds = strings.NewReplacer("\r\n", "\n", "\r", "\n")

// lines returns text without a byte order mark, and with a line feed at each line's end.
func lines(data []byte) string {
	var text strings.Builder
	text.Grow(len(data))
	_, _ = io.Copy(&text, Text(bytes.NewReader(data))) // The decoders replace what they cannot read.
	if !strings.Contains(text.String(), "\r") {
		return text.String()
	}
	return lineEnds.Replace(text.String())
}

// splitFolded cuts a line into its stack and its count. A blank line or a comment has neither.
func splitFolded(line string) (stack string, count int64, ok bool) {
	line = strings.TrimSpace(line)
	if line == "" || line == "#" || strings.HasPrefix(line, "# ") {
		return "", 0, true
	}
	blank := strings.LastIndexAny(line, " \t")
	stack, digits := strings.TrimSpace(line[:blank+1]), line[blank+1:]
	if count, err := strconv.ParseUint(digits, 10, 63); err == nil {
		return stack, int64(count), true
	}
	// Some tools write fractions.
	fraction, err := strconv.ParseFloat(digits, 64)
	return stack, int64(math.Round(fraction)), err == nil && digits[0] >= '0' && digits[0] <= '9' && fraction < 1<<62
}

// AllFolded reports whether every whole line at the start of a file is a folded stack.
func AllFolded(head []byte) bool {
	for line := range strings.Lines(lines(head)) {
		if _, _, ok := splitFolded(line); !ok && strings.HasSuffix(line, "\n") {
			return false
		}
	}
	return true
}

// Folded converts lines of the form "root;...;leaf COUNT".
func (t *Target) Folded(data []byte, m Measure) error {
	text, number := lines(data), 0
	for line := range strings.Lines(text) {
		number++
		switch _, _, ok := splitFolded(line); {
		case ok:
		case number > 1 && !strings.HasSuffix(line, "\n"):
			t.warn("its last line is cut short, and was passed over")
		default:
			return fmt.Errorf("line %d is no folded stack: want frames joined by semicolons, a space and a count, but it is %.80q", number, strings.TrimSpace(line))
		}
	}
	return t.stacks(text, m, splitFolded)
}

// Unfolded converts lines of the form "root;...;leaf", one for each sample.
func (t *Target) Unfolded(data []byte, m Measure) error {
	return t.stacks(lines(data), m, func(line string) (string, int64, bool) {
		line = strings.TrimSpace(line)
		return line, 1, line != ""
	})
}

func (t *Target) stacks(text string, m Measure, split func(line string) (string, int64, bool)) error {
	series := &batch.Series{Event: m.Event, Unit: m.Unit, Kind: m.Kind}
	if m.Kind == batch.Kind_KIND_SAMPLED && m.Scale > 1 {
		series.Period, series.PeriodType, series.PeriodUnit = m.Scale, m.Event, m.Unit
	}
	t.label(series, nil)
	e, known := batch.Entry{Series: series, Time: t.Time, Count: 1, Snapshot: m.Kind == batch.Kind_KIND_GAUGE}, map[string]*batch.Frame{}
	for line := range strings.Lines(text) {
		stack, count, ok := split(line)
		if !ok || count == 0 {
			continue
		}
		if e.Value = scaled(count, m.Scale); m.Kind == batch.Kind_KIND_SAMPLED {
			e.Count = count
		}
		e.Stack = appendFrames(e.Stack[:0], stack, known)
		if err := t.add(e); err != nil {
			return err
		}
		e.Snapshot = false
	}
	return t.flush()
}

// appendFrames appends the frames of a folded stack, leaf first, and at most one over the limit.
func appendFrames(frames []*batch.Frame, stack string, known map[string]*batch.Frame) []*batch.Frame {
	if len(known) > maxKnownFrames {
		clear(known)
	}
	for stack != "" && len(frames) <= batch.MaxDepth {
		at := strings.LastIndexByte(stack, folded.Separator)
		name := stack[at+1:]
		if stack = stack[:max(at, 0)]; name == "" {
			continue
		}
		if known[name] == nil {
			known[name] = new(batch.Frame)
			addLine(known[name], folded.Unescape(name), "", "", 0, 0)
		}
		frames = append(frames, known[name])
	}
	return frames
}

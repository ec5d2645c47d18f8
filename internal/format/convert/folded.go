package convert

import (
	"errors"
	"fmt"
	"math"
	"strings"

	"github.com/fleetprof/fleetprof/internal/format/folded"
	"github.com/fleetprof/fleetprof/schemas/batch"
)

// maxKnownFrames bounds the names that are remembered from line to line.
const maxKnownFrames = 1 << 18

// Folded converts lines of the form "root;...;leaf COUNT".
func (t *Target) Folded(data []byte, m Measure) error {
	if err := t.chargeText(data); err != nil {
		return err
	}
	text := lines(data)
	s := surveyFolded(text)
	if bad := s.firstBadCount; bad.number > 0 {
		_, count := cutLastWord(strings.TrimSpace(bad.text))
		return fmt.Errorf("line %d has the count %.40q; write a number from 0 to 2^62, with a point for a fraction and no mark between thousands", bad.number, count)
	}
	if s.mostlyStray() || s.strays > 0 && !isText(data) {
		return errors.New(s.firstStray.notFolded())
	}
	if s.strays > 0 {
		t.warn("%d of its lines were passed over; %s", s.strays, s.firstStray.notFolded())
	}
	if s.cutShort {
		t.warn("its last line is cut short, and was passed over")
		text = text[:strings.LastIndexByte(text, '\n')]
	}
	if s.differential() {
		t.warn("each line has two counts, as a differential profile does; the second was read, and the first left out")
	}
	samples, values := t.rounders(&s, m)
	return t.stacks(text, m, func(line string) (string, int64, int64) {
		stack, count, kind := splitFolded(line)
		if kind != stackLine {
			return "", 0, 0
		}
		if s.differential() {
			stack, _ = cutLastWord(stack)
		}
		return stack, samples.round(count), values.round(count)
	})
}

// rounders returns what turns the counts of a text into whole samples and values.
func (t *Target) rounders(s *foldedSurvey, m Measure) (samples, values rounder) {
	// Counts that add up to so little are shares or seconds, and rounding would leave one or two stacks.
	const leastTotal, scaledTotal, maxFactor = 2, 1000, 1e15
	factor := int64(1)
	if s.fractions > 0 && s.total < leastTotal && m.Unit == "count" {
		for s.total*float64(factor) < scaledTotal && factor < maxFactor {
			factor *= 10
		}
		t.warn("its counts are fractions that add up to only %.3g, so they were multiplied by %d", s.total, factor)
	} else if s.fractions > 0 {
		t.warn("%d of its counts have fractions; what rounding takes from one line goes to the next, so the total stays right", s.fractions)
	}
	return rounder{scale: factor}, rounder{scale: Scaled(factor, m.Scale)}
}

// rounder scales counts to whole numbers, and carries what it rounds off to the next fraction.
type rounder struct {
	scale int64
	carry float64
}

func (r *rounder) round(count foldedCount) int64 {
	whole := Scaled(count.whole, r.scale)
	if count.fraction == 0 {
		return whole
	}
	exact := count.fraction*float64(r.scale) + r.carry
	rounded := max(math.Round(exact), 0)
	r.carry = exact - rounded
	return whole + min(int64(rounded), math.MaxInt64-whole)
}

// Unfolded converts lines of the form "root;...;leaf", one for each sample.
func (t *Target) Unfolded(data []byte, m Measure) error {
	if err := t.chargeText(data); err != nil {
		return err
	}
	return t.stacks(lines(data), m, func(line string) (string, int64, int64) {
		if line = strings.TrimSpace(line); line == "" {
			return "", 0, 0
		}
		return line, 1, m.Scale
	})
}

func (t *Target) stacks(text string, m Measure, split func(line string) (stack string, count, value int64)) error {
	series := &batch.Series{Event: m.Event, Unit: m.Unit, Kind: m.Kind}
	if m.Kind == batch.Kind_KIND_SAMPLED && m.Scale > 1 {
		series.Period, series.PeriodType, series.PeriodUnit = m.Scale, m.Event, m.Unit
	}
	t.label(series, nil)
	e, known := batch.Entry{Series: series, Time: t.Time, Count: 1, Snapshot: m.Kind == batch.Kind_KIND_GAUGE}, map[string]*batch.Frame{}
	for line := range strings.Lines(text) {
		stack, count, value := split(line)
		if count == 0 && value == 0 {
			continue
		}
		if e.Value = value; m.Kind == batch.Kind_KIND_SAMPLED {
			e.Count = count
		}
		e.Stack = appendFrames(e.Stack[:0], stack, known)
		if err := t.add(e); err != nil {
			return err
		}
		e.Snapshot = false
	}
	if e.Snapshot {
		if err := t.addEmptySnapshot(series, t.Time); err != nil {
			return err
		}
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
		name := strings.TrimSpace(stack[at+1:])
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

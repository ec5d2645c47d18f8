package convert

import (
	"bytes"
	"fmt"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/google/go-cmp/cmp"
	"github.com/google/pprof/profile"

	"github.com/fleetprof/fleetprof/schemas/batch"
)

var noon = time.Date(2026, 3, 1, 12, 0, 0, 0, time.UTC)

type convertedRow struct {
	batch.Sample
	series *batch.Series
	// stack is folded. A frame without a name is FILE+OFFSET.
	stack string
}

type result struct {
	Target
	rows []convertedRow
}

func newResult(t *testing.T) *result {
	r := &result{Target: Target{Time: noon, MaxBytes: 1 << 24}}
	r.Emit = func(b *batch.Batch) error {
		b.Producer = make([]byte, batch.ProducerBytes)
		if _, err := batch.Encode(b); err != nil {
			t.Fatal(err)
		}
		for _, sample := range b.All() {
			var names []string
			for _, i := range slices.Backward(sample.Locations) {
				location := b.Locations[i]
				for _, line := range slices.Backward(location.Lines) {
					names = append(names, line.Function)
				}
				if len(location.Lines) == 0 && location.Binary != nil {
					names = append(names, fmt.Sprintf("%s+%#x", b.Binaries[*location.Binary].Path, location.Address))
				} else if len(location.Lines) == 0 {
					names = append(names, "?")
				}
			}
			r.rows = append(r.rows, convertedRow{*sample, b.Series[sample.Series], strings.Join(names, ";")})
		}
		return nil
	}
	return r
}

func converted(t *testing.T, data string) *result {
	t.Helper()
	r := newResult(t)
	if _, err := r.Any([]byte(data)); err != nil {
		t.Fatal(err)
	}
	return r
}

func refused(t *testing.T, data, reason string) {
	t.Helper()
	r := newResult(t)
	if _, err := r.Any([]byte(data)); err == nil || !strings.Contains(err.Error(), reason) || len(r.rows) > 0 {
		t.Errorf("%.60q gave %d rows and %v, want %q", data, len(r.rows), err, reason)
	}
}

type sums = map[string]int64

// sums adds up an event's values by stack.
func (r *result) sums(event string) sums {
	all := sums{}
	for _, row := range r.rows {
		if row.series.Event == event && row.Value != 0 {
			all[row.stack] += row.Value
		}
	}
	return all
}

// warns checks that there is a warning with a part in it, or with "" that there is none.
func (r *result) warns(t *testing.T, part string) {
	t.Helper()
	if text := strings.Join(r.Warnings, "\n"); !strings.Contains(text, part) || part == "" && text != "" {
		t.Errorf("the warnings are %q, want %q", text, part)
	}
}

func same(t *testing.T, got, want any) {
	t.Helper()
	if diff := cmp.Diff(want, got); diff != "" {
		t.Errorf("(-want +got):\n%s", diff)
	}
}

// profileOf returns a profile of types given as "type/unit type/unit", with one sample in main;work.
func profileOf(types string, values ...int64) *profile.Profile {
	p := new(profile.Profile)
	for text := range strings.FieldsSeq(types) {
		name, unit, _ := strings.Cut(text, "/")
		p.SampleType = append(p.SampleType, &profile.ValueType{Type: name, Unit: unit})
	}
	for i, name := range []string{"work", "main"} {
		p.Function = append(p.Function, &profile.Function{ID: uint64(i + 1), Name: name})
		p.Location = append(p.Location, &profile.Location{ID: uint64(i + 1), Line: []profile.Line{{Function: p.Function[i]}}})
	}
	p.PeriodType, p.Sample = p.SampleType[0], []*profile.Sample{{Location: p.Location, Value: values}}
	return p
}

func encoded(p *profile.Profile) string {
	var data bytes.Buffer
	_ = p.WriteUncompressed(&data)
	return data.String()
}

// fuzzAny checks that whatever is read makes valid batches.
func fuzzAny(f *testing.F, seeds ...string) {
	for _, seed := range seeds {
		f.Add(seed)
	}
	f.Fuzz(func(t *testing.T, data string) {
		r := newResult(t)
		if _, err := r.Any([]byte(data)); err != nil && len(r.rows) > 0 {
			t.Errorf("%d rows were emitted before %v", len(r.rows), err)
		}
	})
}

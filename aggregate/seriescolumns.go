package aggregate

import (
	"maps"
	"slices"

	"github.com/fleetprof/fleetprof/internal/table/columns"
	"github.com/fleetprof/fleetprof/schemas/batch"
)

// seriesTexts lists the text columns that hold a field of a series as it is.
var seriesTexts = []struct {
	column string
	field  func(*batch.Series) *string
}{
	{"service", func(s *batch.Series) *string { return &s.Service }},
	{"host", func(s *batch.Series) *string { return &s.Host }},
	{"process", func(s *batch.Series) *string { return &s.Process }},
	{"event", func(s *batch.Series) *string { return &s.Event }},
	{"unit", func(s *batch.Series) *string { return &s.Unit }},
	{"period_type", func(s *batch.Series) *string { return &s.PeriodType }},
	{"period_unit", func(s *batch.Series) *string { return &s.PeriodUnit }},
	{"default_sample_type", func(s *batch.Series) *string { return &s.DefaultSampleType }},
	{"drop_frames", func(s *batch.Series) *string { return &s.DropFrames }},
	{"keep_frames", func(s *batch.Series) *string { return &s.KeepFrames }},
}

// seriesColumns lays series out as columns, one row each.
func seriesColumns(all []*Series) map[string]columns.Column {
	result := map[string]columns.Column{
		"arch":   textColumn(all, func(s *Series) string { return s.Arch.Name() }),
		"kind":   textColumn(all, func(s *Series) string { return kindNames[s.Kind] }),
		"period": numberColumn(all, func(s *Series) int64 { return s.Period }),
	}
	for _, text := range seriesTexts {
		result[text.column] = textColumn(all, func(s *Series) string { return *text.field(s.Series) })
	}

	var keys, values, comments []string
	var numeric []*batch.NumericLabel
	labelEnds, commentEnds, numericEnds := []int32{0}, []int32{0}, []int32{0}
	for _, s := range all {
		for _, key := range slices.Sorted(maps.Keys(s.Labels)) {
			keys, values = append(keys, key), append(values, s.Labels[key])
		}
		comments, numeric = append(comments, s.Comments...), append(numeric, s.NumericLabels...)
		labelEnds = append(labelEnds, int32(len(keys)))
		commentEnds = append(commentEnds, int32(len(comments)))
		numericEnds = append(numericEnds, int32(len(numeric)))
	}
	itself := func(text string) string { return text }
	result["labels"] = listColumn(labelEnds, textColumn(keys, itself), textColumn(values, itself))
	result["comments"] = listColumn(commentEnds, textColumn(comments, itself))
	result["numeric_labels"] = listColumn(numericEnds,
		textColumn(numeric, (*batch.NumericLabel).GetKey),
		numberColumn(numeric, (*batch.NumericLabel).GetValue),
		textColumn(numeric, (*batch.NumericLabel).GetUnit))
	return result
}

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

// seriesRuns gathers the series of one record's rows.
type seriesRuns struct {
	columns map[string]columns.Column
	// sizes holds the entries of each series' lists, and numbers 1 + its position in used, or 0.
	sizes, numbers []int32
	used           []int32
	runs           []columns.Run
}

func newSeriesRuns(all []*Series) *seriesRuns {
	return &seriesRuns{columns: seriesColumns(all), sizes: each(all, func(s *Series) int32 { return int32(s.entries()) }), numbers: make([]int32, len(all))}
}

// add adds a row, and returns how many labels and comments it has.
func (s *seriesRuns) add(series int32) int {
	if s.numbers[series] == 0 {
		s.used = append(s.used, series)
		s.numbers[series] = int32(len(s.used))
	}
	s.runs = columns.AppendRow(s.runs, s.numbers[series]-1)
	return int(s.sizes[series])
}

func (s *seriesRuns) reset() {
	for _, series := range s.used {
		s.numbers[series] = 0
	}
	s.used, s.runs = s.used[:0], nil
}

func (s *seriesRuns) column(name string) (_ columns.Compact, found bool) {
	all, found := s.columns[name]
	if !found {
		return columns.Compact{}, false
	}
	return columns.Compact{Entries: all.Take(s.used), Runs: s.runs}, true
}

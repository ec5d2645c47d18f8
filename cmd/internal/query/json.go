package query

import (
	"bufio"
	"context"
	"encoding/json"
	"time"
)

// jsonVersion changes only if a field goes, or changes its meaning.
const jsonVersion = 1

// jsonFormat is the top table for programs, with exact numbers.
type jsonFormat struct{}

func (jsonFormat) Info() FormatInfo {
	return FormatInfo{Name: "json", ContentType: "application/json", Extension: ".json"}
}

func (jsonFormat) prepare(ctx context.Context, e *Engine, q *Query) (*Answer, error) {
	return e.prepareTable(ctx, q, (*merged).writeFunctionsJSON, (*merged).writeGroupsJSON)
}

type jsonTable struct {
	Version   int            `json:"version"`
	Event     string         `json:"event"`
	Unit      string         `json:"unit"`
	Kind      string         `json:"kind"`
	Selection jsonSelection  `json:"selection"`
	Base      *jsonSelection `json:"base,omitempty"`
	// Comparison is "shares" or "absolute".
	Comparison string         `json:"comparison,omitempty"`
	Total      jsonWeight     `json:"total"`
	Focus      *jsonWeight    `json:"focus,omitempty"`
	Functions  []jsonFunction `json:"functions,omitzero"`
	Groups     []jsonGroup    `json:"groups,omitzero"`
	LeftOut    int            `json:"left_out"`
	Notes      []string       `json:"notes"`
}

type jsonSelection struct {
	Select string    `json:"select"`
	From   time.Time `json:"from,omitzero"`
	To     time.Time `json:"to,omitzero"`
	// Seconds is the length by which an absolute comparison of two ranges goes.
	Seconds float64 `json:"seconds,omitempty"`
}

type jsonFunction struct {
	Name  string     `json:"name"`
	Self  jsonWeight `json:"self"`
	Total jsonWeight `json:"total"`
}

type jsonGroup struct {
	Labels map[string]string `json:"labels"`
	Total  jsonWeight        `json:"total"`
}

type jsonCounts struct {
	Value   int64   `json:"value"`
	Samples int64   `json:"samples"`
	Share   float64 `json:"share"`
}

type jsonWeight struct {
	jsonCounts
	Base       *jsonCounts `json:"base,omitempty"`
	ScaledBase *int64      `json:"scaled_base,omitempty"`
	Change     *int64      `json:"change,omitempty"`
}

func (m *merged) jsonWeight(w *weight) jsonWeight {
	counts := func(side int) jsonCounts { return jsonCounts{w[side].Value, w[side].Samples, m.share(w, side)} }
	if m.Base == nil {
		return jsonWeight{jsonCounts: counts(0)}
	}
	return jsonWeight{counts(0), new(counts(1)), new(m.scaledBase(w, valueOf)), new(m.growth(w))}
}

func (m *merged) jsonTable() *jsonTable {
	side := func(side int) jsonSelection {
		of := m.sides()[side]
		return jsonSelection{of.Select.String(), of.From, of.To, m.lengths[side].Seconds()}
	}
	table := &jsonTable{
		Version: jsonVersion, Event: m.event.Name, Unit: m.event.Unit, Kind: m.event.Kind,
		Selection: side(0), Total: m.jsonWeight(&m.all), Notes: append([]string{}, m.notes...),
	}
	if m.Base != nil {
		if table.Base, table.Comparison = new(side(1)), "shares"; m.Absolute {
			table.Comparison = "absolute"
		}
	}
	if m.focuses() {
		table.Focus = new(m.jsonWeight(&m.total))
	}
	return table
}

func (m *merged) writeFunctionsJSON(w *bufio.Writer) error {
	table := m.jsonTable()
	functions, order := m.rankFunctions()
	table.Functions = []jsonFunction{}
	for _, id := range limited(order, m.Limit) {
		table.Functions = append(table.Functions, jsonFunction{m.names[id], m.jsonWeight(&functions[id].self), m.jsonWeight(&functions[id].total)})
	}
	table.LeftOut = len(order) - len(table.Functions)
	return json.NewEncoder(w).Encode(table)
}

func (m *merged) writeGroupsJSON(w *bufio.Writer, rows []groupRow) error {
	table := m.jsonTable()
	table.Groups = []jsonGroup{}
	for _, row := range limited(rows, m.Limit) {
		labels := map[string]string{}
		for i, label := range m.GroupBy {
			labels[label] = row.values[i]
		}
		table.Groups = append(table.Groups, jsonGroup{labels, m.jsonWeight(&row.weight)})
	}
	table.LeftOut = len(rows) - len(table.Groups)
	return json.NewEncoder(w).Encode(table)
}

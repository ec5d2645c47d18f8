package query

import (
	"bufio"
	"context"
	"slices"

	"github.com/apache/arrow/go/v17/arrow"
	"github.com/apache/arrow/go/v17/arrow/array"
	"github.com/apache/arrow/go/v17/arrow/ipc"
	"github.com/apache/arrow/go/v17/arrow/memory"
)

// arrowFormat is an Arrow IPC stream.
type arrowFormat struct{}

func (arrowFormat) Info() FormatInfo {
	return FormatInfo{Name: "arrow", ContentType: "application/vnd.apache.arrow.stream", Extension: ".arrows", Binary: true}
}

func (arrowFormat) prepare(ctx context.Context, e *Engine, q *Query) (*Answer, error) {
	return e.answerFromTree(ctx, q, "", (*merged).writeArrow)
}

// arrowBatchBytes is about how much text one record of the stream holds.
const arrowBatchBytes = 4 << 20

// arrowSchema has plain types, since readers differ in their support for dictionaries in a stream.
func (m *merged) arrowSchema() *arrow.Schema {
	text, number := arrow.BinaryTypes.String, arrow.PrimitiveTypes.Int64
	fields := []arrow.Field{
		{Name: "event", Type: text}, {Name: "unit", Type: text}, {Name: "leaf", Type: text}, {Name: "folded", Type: text},
		{Name: "frame_kinds", Type: text}, {Name: "stack", Type: arrow.ListOf(text)}, {Name: "samples", Type: number}, {Name: "value", Type: number},
	}
	if m.Base != nil {
		fields = append(fields, arrow.Field{Name: "base_samples", Type: number}, arrow.Field{Name: "base_value", Type: number})
	}
	for _, name := range m.GroupBy {
		for slices.ContainsFunc(fields, func(field arrow.Field) bool { return field.Name == name }) {
			name = "label_" + name
		}
		fields = append(fields, arrow.Field{Name: name, Type: text})
	}
	return arrow.NewSchema(fields, nil)
}

// writeArrow writes an IPC stream with a row for each stack of each group.
func (m *merged) writeArrow(w *bufio.Writer) error {
	schema := m.arrowSchema()
	stream, builder := ipc.NewWriter(w, ipc.WithSchema(schema)), array.NewRecordBuilder(memory.DefaultAllocator, schema)
	escaped, pending := m.escapedNames(), 0
	var text []byte
	for _, path := range m.stacks() {
		text = appendFolded(text[:0], escaped, path[len(m.GroupBy):])
		m.appendArrowRow(builder.Fields(), string(text), path)
		if pending += len(text) + 1; pending > arrowBatchBytes {
			if err := stream.Write(builder.NewRecord()); err != nil {
				return err
			}
			pending = 0
		}
	}
	if err := stream.Write(builder.NewRecord()); err != nil {
		return err
	}
	return stream.Close()
}

// appendArrowRow fills the fields in the order of the schema.
func (m *merged) appendArrowRow(fields []array.Builder, folded string, path []*placedNode) {
	next := func() (field array.Builder) {
		field, fields = fields[0], fields[1:]
		return field
	}
	groups, frames, leaf := path[:len(m.GroupBy)], path[len(m.GroupBy):], path[len(path)-1]
	kinds := make([]byte, len(frames))
	for i, n := range frames {
		kinds[i] = n.kind
	}
	for _, text := range []string{m.event.Name, m.event.Unit, m.names[leaf.name], folded, string(kinds)} {
		next().(*array.StringBuilder).Append(text)
	}
	stack := next().(*array.ListBuilder)
	stack.Append(true)
	for _, n := range slices.Backward(frames) {
		stack.ValueBuilder().(*array.StringBuilder).Append(m.names[n.name])
	}
	for side := range m.sides() {
		next().(*array.Int64Builder).Append(leaf.self[side].Samples)
		next().(*array.Int64Builder).Append(leaf.self[side].Value)
	}
	for i, n := range groups {
		next().(*array.StringBuilder).Append(m.names[n.name][len(m.GroupBy[i])+1:])
	}
}

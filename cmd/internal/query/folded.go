package query

import (
	"bufio"
	"context"

	"github.com/fleetprof/fleetprof/aggregate"
	"github.com/fleetprof/fleetprof/internal/format/folded"
)

// foldedFormat is the text that flamegraph.pl reads.
type foldedFormat struct{}

func (foldedFormat) Info() FormatInfo {
	return FormatInfo{Name: "folded", ContentType: plainText, Extension: ".folded"}
}

func (foldedFormat) prepare(ctx context.Context, e *Engine, q *Query) (*Answer, error) {
	return e.answerFromTree(ctx, q, "", (*merged).writeFolded)
}

// writeFolded writes a line for each stack. A comparison has two counts, the
// scaled base and then the selection, as flamegraph.pl reads them.
func (m *merged) writeFolded(w *bufio.Writer) error {
	count := valueOf
	if m.Count == "samples" || m.Count == "" && m.event.Kind == sampledKind && m.all[0].Samples != 0 {
		count = func(counts aggregate.Counts) int64 { return counts.Samples }
	}
	escaped := m.escapedNames()
	var stack []byte
	var counts []int64
	for n, path := range m.stacks() {
		if count(n.self[0]) == 0 && count(n.self[1]) == 0 {
			continue
		}
		counts = counts[:0]
		if m.Base != nil {
			counts = append(counts, m.scaledBase(&n.self, count))
		}
		counts = append(counts, count(n.self[0]))
		stack = appendFolded(stack[:0], escaped, path)
		if err := folded.WriteLine(w, stack, counts...); err != nil {
			return err
		}
	}
	return nil
}

func (m *merged) escapedNames() []string {
	escaped := make([]string, len(m.names))
	for id, name := range m.names {
		escaped[id] = folded.Escape(name)
	}
	return escaped
}

func appendFolded(dst []byte, escaped []string, path []*placedNode) []byte {
	for i, n := range path {
		if i > 0 {
			dst = append(dst, folded.Separator)
		}
		dst = append(dst, escaped[n.name]...)
	}
	return dst
}

package query

import (
	"bufio"
	"strconv"

	"github.com/fleetprof/fleetprof/aggregate"
	"github.com/fleetprof/fleetprof/internal/format/folded"
)

// writeFolded writes a line for each stack. A comparison has two counts, the
// scaled base and then the selection, as flamegraph.pl reads them.
func (m *merged) writeFolded(w *bufio.Writer) error {
	count := func(counts aggregate.Counts) int64 { return counts.Value }
	if m.Count == "samples" || m.Count == "" && m.event.Kind == sampledKind && m.all[0].Samples != 0 {
		count = func(counts aggregate.Counts) int64 { return counts.Samples }
	}
	escaped := m.escapedNames()
	var line []byte
	for n, path := range m.stacks() {
		if count(n.self[0]) == 0 && count(n.self[1]) == 0 {
			continue
		}
		line = append(appendFolded(line[:0], escaped, path), ' ')
		if m.Base != nil {
			line = append(strconv.AppendInt(line, scaled(count(n.self[1]), count(m.all[1]), count(m.all[0])), 10), ' ')
		}
		line = append(strconv.AppendInt(line, count(n.self[0]), 10), '\n')
		if _, err := w.Write(line); err != nil {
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

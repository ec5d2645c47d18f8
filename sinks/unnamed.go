package sinks

import (
	"encoding/json"
	"maps"
	"slices"
	"strings"

	"github.com/apache/arrow/go/v17/arrow"

	"github.com/fleetprof/fleetprof/internal/table/columns"
)

// unnamedKey is where a file's metadata lists its [unnamedBuilds], so that repair can pass over the other files.
const unnamedKey = "fleetprof.unnamed"

// unnamedBuilds is the set of build IDs that have frames which better symbols could improve:
// those of user code that have neither a line nor a file, and no inlined frames.
type unnamedBuilds map[string]bool

// add takes a record of the samples table. All columns of its stacks have the same entries.
func (u unnamedBuilds) add(record arrow.Record) {
	entries := func(name string) columns.Column { return columns.CompactNamed(record, name).Entries }
	buildIDs, kinds, lines, files := entries("build_ids"), entries("frame_kinds"), entries("lines"), entries("files")
	systemNames, addresses := entries("system_names"), entries("addresses")
	for stack := range len(buildIDs.Offsets) - 1 {
		start, end := buildIDs.Span(stack)
		letters := kinds.Text(stack)
		kindIs := func(frame int, wanted string) bool { // The letters run from the root.
			return end-1-frame < len(letters) && strings.IndexByte(wanted, letters[end-1-frame]) >= 0
		}
		for frame := start; frame < end; frame++ {
			if lines.Int32(frame) != 0 || files.Text(frame) != "" || kindIs(frame, "k!") {
				continue
			}
			hasInlined := frame < end-1 && kindIs(frame, "i") || frame > start && kindIs(frame-1, "i")
			namedWithoutAddress := addresses.Int64(frame) == 0 && systemNames.Text(frame) != ""
			if buildID := buildIDs.Text(frame); buildID != "" && !hasInlined && !namedWithoutAddress && !u[buildID] {
				u[strings.Clone(buildID)] = true
			}
		}
	}
}

func (u unnamedBuilds) json() string {
	text, _ := json.Marshal(append([]string{}, slices.Sorted(maps.Keys(u))...)) // Texts always encode.
	return string(text)
}

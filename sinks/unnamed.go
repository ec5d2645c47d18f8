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

// add takes a record of the samples table. All columns of its stacks have the same entries, and its lists the same picks.
func (u unnamedBuilds) add(record arrow.Record) {
	entries := func(name string) columns.Column { return columns.CompactNamed(record, name).Entries }
	buildIDs, kinds, lines, files := entries("build_ids"), entries("frame_kinds"), entries("lines"), entries("files")
	systemNames, addresses, picks := entries("system_names"), entries("addresses"), columns.CompactNamed(record, "build_ids").Picks
	// A frame is open unless its own fields rule it out, and a build ID until it is listed.
	isOpen, codes := make([]bool, buildIDs.Leaves[0].Len()), buildIDs.Leaves[0].Int32s
	for i := range isOpen {
		namedWithoutAddress := addresses.Int64(i) == 0 && systemNames.Text(i) != ""
		isOpen[i] = lines.Int32(i) == 0 && files.Text(i) == "" && buildIDs.Text(i) != "" && !namedWithoutAddress
	}
	listed := make([]bool, buildIDs.Leaves[0].Dictionary.Len())
	for stack := range len(buildIDs.Offsets) - 1 {
		start, end := buildIDs.Span(stack)
		letters := kinds.Text(stack)
		kindOf := func(frame int) byte { // The letters run from the root.
			if end-1-frame < len(letters) {
				return letters[end-1-frame]
			}
			return 0
		}
		for frame := start; frame < end; frame++ {
			i := frame
			if picks != nil {
				i = int(picks[frame])
			}
			if !isOpen[i] || listed[codes[i]] {
				continue
			}
			kind := kindOf(frame)
			hasInlined := frame < end-1 && kind == 'i' || frame > start && kindOf(frame-1) == 'i'
			if kind != 'k' && kind != '!' && !hasInlined {
				u[strings.Clone(buildIDs.Text(i))], listed[codes[i]] = true, true
			}
		}
	}
}

func (u unnamedBuilds) json() string {
	text, _ := json.Marshal(append([]string{}, slices.Sorted(maps.Keys(u))...)) // Texts always encode.
	return string(text)
}

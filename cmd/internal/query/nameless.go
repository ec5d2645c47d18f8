package query

import (
	"context"
	"fmt"
	"slices"
	"strings"

	"github.com/apache/arrow/go/v17/arrow"
	"github.com/google/pprof/profile"

	"github.com/fleetprof/fleetprof/internal/archive"
	"github.com/fleetprof/fleetprof/internal/format/folded"
	"github.com/fleetprof/fleetprof/internal/table/columns"
	"github.com/fleetprof/fleetprof/symbolize"
)

// splitter names nameless frames by where their functions start, which the stored binaries' unwind tables tell.
// It is not safe for concurrent use.
type splitter struct {
	binaries storedBinaries
	// starts holds 0 where the start is not known.
	starts map[codePlace]uint64
	// lacksBinary says that a frame stayed as it was because its binary is not stored.
	lacksBinary bool
}

type codePlace struct {
	buildID    string
	address    uint64
	fileOffset bool
}

// splitColumns are those that [splitter.startsOf] reads.
var splitColumns = []string{"frame_kinds", "build_ids", "addresses", "file_offsets"}

const lacksBinaryNote = "Some nameless code is not split into functions, since its binary is not in the store; add it with 'fleetprof symbols add'."

func (e *Engine) newSplitter() *splitter {
	return &splitter{binaries: storedBinaries{store: e.Store}, starts: map[codePlace]uint64{}}
}

// splitName turns "[rg]" into "[rg+0x1a2b0]".
func splitName(name string, start uint64) string {
	return fmt.Sprintf("%s+%#x]", strings.TrimSuffix(name, "]"), start)
}

func (s *splitter) start(ctx context.Context, at codePlace) (uint64, error) {
	if start, known := s.starts[at]; known || at.buildID == "" {
		return start, nil
	}
	binary, err := s.binaries.open(ctx, at.buildID)
	if err != nil {
		return 0, err
	}
	var start uint64
	address, found := symbolize.Address(at.address), binary != nil
	if found && at.fileOffset {
		address, found = binary.module.Address(symbolize.FileOffset(at.address))
	}
	if found {
		start, _ = binary.table.FunctionStart(uint64(address))
	}
	at.buildID, s.lacksBinary = strings.Clone(at.buildID), s.lacksBinary || binary == nil
	s.starts[at] = start
	return start, nil
}

// startsOf visits the nameless user frames of a record whose functions' starts are known. depth counts from the root.
func (s *splitter) startsOf(ctx context.Context, record arrow.Record, visit func(row, depth int, start uint64)) error {
	kinds, builds := columns.Named(record, "frame_kinds"), columns.Named(record, "build_ids")
	addresses, offsets := columns.Named(record, "addresses"), columns.Named(record, "file_offsets")
	if !builds.Present() {
		return nil
	}
	for row := range int(record.NumRows()) {
		leaf, end := builds.Span(row)
		if len(kinds.Text(row)) != end-leaf {
			continue
		}
		for depth, kind := range []byte(kinds.Text(row)) {
			if kind != kindUnnamed {
				continue
			}
			i := end - 1 - depth
			start, err := s.start(ctx, codePlace{builds.Text(i), uint64(addresses.Int64(i)), offsets.Bool(i)})
			if err != nil {
				return err
			}
			if start != 0 {
				visit(row, depth, start)
			}
		}
	}
	return nil
}

// splitStacks returns the frames of those chosen rows that splitting changes, root first and escaped. texts are folded and frame_kinds.
func (s *splitter) splitStacks(ctx context.Context, rows archive.Rows, chosen []int, ids []int64, texts []columns.Column) (map[int][]string, error) {
	nameless := onlyStacks{}
	for _, row := range chosen {
		if strings.IndexByte(texts[1].Text(row), kindUnnamed) >= 0 {
			nameless[uint64(ids[row])] = true
		}
	}
	if len(nameless) == 0 {
		return nil, nil
	}
	record, err := rows.RecordFor(nameless, splitColumns...)
	if err != nil {
		return nil, err
	}
	split := map[int][]string{}
	return split, s.startsOf(ctx, record, func(row, depth int, start uint64) {
		if split[row] == nil {
			split[row] = strings.Split(texts[0].Text(row), string(folded.Separator))
		}
		if frames := split[row]; depth < len(frames) {
			frames[depth] = splitName(frames[depth], start)
		}
	})
}

// splitPprof renames the nameless locations of a profile whose records [splitter.startsOf] has read.
func (s *splitter) splitPprof(p *profile.Profile) {
	named := map[string]*profile.Function{}
	for _, l := range p.Location {
		if l.Mapping == nil || len(l.Line) != 1 || l.Line[0].Function.SystemName != "" {
			continue
		}
		start, known := s.starts[codePlace{l.Mapping.BuildID, l.Address, false}]
		if !known {
			start = s.starts[codePlace{l.Mapping.BuildID, l.Address, true}]
		}
		if start == 0 {
			continue
		}
		name := splitName(l.Line[0].Function.Name, start)
		if named[name] == nil {
			named[name] = &profile.Function{ID: uint64(len(p.Function) + 1), Name: name}
			p.Function = append(p.Function, named[name])
		}
		l.Line = slices.Clone(l.Line)
		l.Line[0].Function = named[name]
	}
}

package archive

import (
	"context"
	"maps"
	"runtime"
	"slices"
	"sync"
	"sync/atomic"

	"github.com/fleetprof/fleetprof/aggregate"
	"github.com/fleetprof/fleetprof/internal/table/columns"
	"github.com/fleetprof/fleetprof/internal/table/pages"
)

const (
	// maxDecoders bounds the row groups of a file that are decoded at once, with the one that is visited.
	maxDecoders = 4
	// decodeAheadBytes bounds what is decoded of a row group before its visitor asks.
	decodeAheadBytes = 8 << 20
	// remoteFilesAhead is how many files of a bucket a scan opens before their turn.
	remoteFilesAhead = 12
)

func decodersAhead() int { return min(runtime.GOMAXPROCS(0), maxDecoders) - 1 }

// inOrder calls use for 0 to count-1 in turn, each after prepare. Up to ahead later ones are prepared meanwhile.
// None is still being prepared when it returns.
func inOrder(count, ahead int, prepare, use func(i int) error) error {
	var running sync.WaitGroup
	defer running.Wait()
	var prepared []func() error
	for i := range count {
		for next := len(prepared); next < count && next <= i+ahead; next++ {
			once := sync.OnceValue(func() error { return prepare(next) })
			if prepared = append(prepared, once); next > i {
				running.Go(func() {
					defer func() { _ = recover() }() // The call in turn panics again, on the caller's goroutine.
					_ = once()
				})
			}
		}
		if err := prepared[i](); err != nil {
			return err
		}
		if err := use(i); err != nil {
			return err
		}
	}
	return nil
}

// forecast guesses which columns a visitor will ask of a row group: those that it asked of the last two.
type forecast struct {
	last   map[string]bool
	likely atomic.Pointer[[]string]
}

func (f *forecast) learn(asked map[string]bool) {
	likely := slices.DeleteFunc(slices.Sorted(maps.Keys(asked)), func(name string) bool { return f.last != nil && !f.last[name] })
	f.last = asked
	f.likely.Store(&likely)
}

// fileScan reads one file ahead of its visitor, which gets the row groups one at a time and in order.
type fileScan struct {
	file     *File
	request  *Request
	forecast *forecast
	// groups are those that the statistics do not rule out.
	groups  []*Group
	fetches fetchPlan
}

// startScan plans a scan, and sends its first request.
func (f *File) startScan(request *Request, forecast *forecast) (*fileScan, error) {
	f, err := f.forDetail(request)
	if err != nil {
		return nil, err
	}
	s := &fileScan{file: f, request: request, forecast: forecast, fetches: fetchPlan{object: f.object}}
	schema, places := request.Table.Schema(), f.placesToFetch(request)
	for i, rowGroup := range f.RowGroups() {
		group := &Group{file: f, group: rowGroup, chunks: f.Metadata().RowGroups[i].Columns, schema: schema, read: map[string]columns.Column{}}
		if group.ruledOut(request) {
			continue
		}
		if f.regions != nil {
			if near, _ := group.regionsNear(f.regions); len(near) == 0 {
				continue
			}
		}
		for _, place := range places {
			if place < len(group.chunks) {
				start, size := pages.Extent(&group.chunks[place].MetaData)
				s.fetches.add(len(s.groups), start, start+size)
			}
		}
		s.groups = append(s.groups, group)
	}
	s.fetches.advance(0, maxFetchBytes)
	return s, nil
}

// placesToFetch returns, in order, the leaves that a request may need of a remote file.
func (f *File) placesToFetch(request *Request) (places []int) {
	if !f.remote {
		return nil
	}
	for name, leaves := range f.leaves {
		if request.mayRead(name) {
			places = append(places, leaves...)
		}
	}
	slices.Sort(places)
	return places
}

// mayRead reports whether a column is worth fetching before it is asked for.
func (r *Request) mayRead(column string) bool {
	for _, matcher := range r.Select {
		if matcher.Name == column || column == "labels" && !slices.Contains(SelectableColumns(), matcher.Name) {
			return true
		}
	}
	switch {
	case len(r.only) > 0:
		return column == "time" || column == "service" || slices.Contains(r.only, column)
	case r.Table.Base() == Code || r.Detail == WholeRows:
		return true
	case slices.Contains(stackSelectors, column) || slices.Contains([]string{"stack_id", "folded", "frame_kinds"}, column):
		return r.Detail == NamesOnly
	default:
		return column != "inlined" && !slices.Contains(aggregate.StackColumns(), column)
	}
}

// prepare selects the rows of a group, and decodes the columns that are likely to be asked for.
func (s *fileScan) prepare(i int) error {
	group := s.groups[i]
	if group.asked != nil {
		return nil
	}
	if err := group.filter(s.request); err != nil {
		return err
	}
	if err := group.keepRegions(s.file.regions); err != nil {
		return err
	}
	if likely := s.forecast.likely.Load(); likely != nil && group.Len() > 0 && decodersAhead() > 0 {
		room := int64(decodeAheadBytes)
		for _, name := range *likely {
			if size := group.decodedBytes(name); size <= room {
				room -= size
				_, _ = group.whole(name) // If the visitor does ask, it gets the error.
			}
		}
	}
	group.asked = map[string]bool{}
	return nil
}

// decodedBytes estimates the memory of a column.
func (g *Group) decodedBytes(name string) (size int64) {
	const bytesPerValue = 4
	for _, place := range g.file.leaves[name] {
		if place < len(g.chunks) {
			size += g.chunks[place].MetaData.TotalUncompressedSize + bytesPerValue*g.chunks[place].MetaData.NumValues
		}
	}
	return size
}

func (s *fileScan) run(ctx context.Context, visit func(*Group) error) error {
	defer s.fetches.abandon()
	s.fetches.advance(0, fetchAheadBytes)
	return inOrder(len(s.groups), decodersAhead(), s.prepare, func(i int) error {
		group := s.groups[i]
		s.groups[i] = nil
		if err := ctx.Err(); err != nil {
			return err
		}
		if group.Len() > 0 {
			if err := visit(group); err != nil {
				return err
			}
			s.forecast.learn(group.asked)
		}
		s.fetches.advance(i+1, fetchAheadBytes)
		return nil
	})
}

package regression

import (
	"cmp"
	"context"
	"errors"
	"maps"
	"regexp"
	"slices"
	"strings"
	"time"

	"github.com/fleetprof/fleetprof/internal/archive"
	"github.com/fleetprof/fleetprof/internal/archive/regression/detect"
	"github.com/fleetprof/fleetprof/internal/archive/selector"
	"github.com/fleetprof/fleetprof/internal/format/folded"
	"github.com/fleetprof/fleetprof/internal/table/columns"
)

const (
	// maxPools is how many sources the hosts of one lifetime make. More hosts are pooled.
	maxPools = 64
	// Sizes in memory. Those of a cell and a function include what judging them takes.
	bytesPerEntry, bytesPerCell, bytesPerStack, bytesPerFrame, bytesPerFunction = 8, 400, 128, 12, 400
)

var errFull = errors.New("the counts are too large")

// readEach hands each service's counts to use. It reads as many services at once as fit in memory.
func (s *Search) readEach(ctx context.Context, services []*service, report *Report, use func(*service, *serviceCounts) error) error {
	for len(services) > 0 {
		count, expected := 1, services[0].expectedBytes()
		for ; count < len(services) && expected+services[count].expectedBytes() < s.MaxBytes/2; count++ {
			expected += services[count].expectedBytes()
		}
		if err := s.readTogether(ctx, services[:count], maxPools, report, use); err != nil {
			return err
		}
		services = services[count:]
	}
	return nil
}

func (svc *service) expectedBytes() int64 {
	const usualStacks = 2000
	return bytesPerEntry * min(svc.samples, int64(len(svc.bins)*min(len(svc.hosts), maxPools))*usualStacks)
}

// readTogether makes room, if it must, by reading fewer services, and then by pooling more hosts.
func (s *Search) readTogether(ctx context.Context, services []*service, pools int, report *Report, use func(*service, *serviceCounts) error) error {
	counts, err := s.read(ctx, services, pools)
	switch half := len(services) / 2; {
	case !errors.Is(err, errFull):
	case half > 0:
		if err := s.readTogether(ctx, services[:half], pools, report, use); err != nil {
			return err
		}
		return s.readTogether(ctx, services[half:], pools, report, use)
	case pools > 1 && len(services[0].hosts) > 1:
		return s.readTogether(ctx, services, max(min(pools, len(services[0].hosts))/4, 1), report, use)
	default:
		return archive.TooManyStacks(s.MaxBytes)
	}
	for i := 0; i < len(services) && err == nil; i++ {
		svc := services[i]
		if pools < maxPools {
			report.note("To fit in memory, the %d hosts of the service %.80q were pooled into %d groups.", len(svc.hosts), svc.title(), counts[svc.serviceKey].Sources)
		}
		err = use(svc, counts[svc.serviceKey])
		delete(counts, svc.serviceKey)
	}
	return err
}

// matchServices lets a scan skip the files and row groups of other services.
func matchServices(services []*service) selector.Selector {
	if len(services) == 1 {
		return selector.Selector{selector.Equal("service", services[0].name)}
	}
	var names []string
	for _, svc := range services {
		names = append(names, regexp.QuoteMeta(svc.name))
	}
	if matcher, err := selector.Pattern("service", strings.Join(names, "|")); err == nil {
		return selector.Selector{matcher}
	}
	return nil // The rows of others are passed over anyway.
}

func (s *Search) read(ctx context.Context, services []*service, pools int) (map[serviceKey]*serviceCounts, error) {
	request := s.Request
	request.Select, request.Detail = request.Select.And(matchServices(services)...), archive.NamesOnly
	all := map[serviceKey]*serviceCounts{}
	for _, svc := range services {
		all[svc.serviceKey] = newServiceCounts(svc, pools, s.By == "")
		request.ByMinute = request.ByMinute || svc.width < time.Hour
	}
	return all, archive.ScanGroups(ctx, s.Bucket, request, func(group *archive.Group) error {
		rows, err := s.readSeries(group)
		if err != nil {
			return err
		}
		read, err := group.Columns("stack_id", "value")
		if err != nil {
			return err
		}
		var into *serviceCounts
		var texts []columns.Column
		for row := range group.Len() {
			if key := rows.service(row); into == nil || into.serviceKey != key {
				if into = all[key]; into == nil {
					continue
				}
			}
			stack, known := into.stacks[read[0].Int64(row)]
			if !known {
				if texts == nil {
					if texts, err = group.Columns("folded"); err != nil {
						return err
					}
				}
				stack = into.addStack(read[0].Int64(row), texts[0].Text(row))
			}
			into.add(rows, row, stack, read[1].Int64(row))
		}
		held := int64(0)
		for _, counts := range all {
			held += counts.bytes
		}
		if held > s.MaxBytes {
			return errFull
		}
		return nil
	})
}

// serviceCounts gathers the counts of one service.
type serviceCounts struct {
	detect.Counts
	*service
	sources, valuePlaces map[string]int
	cells                map[cellKey]int32
	// stacks is keyed by stack_id, and byText joins those that differ only in their addresses.
	stacks            map[int64]int32
	byText, functions map[string]int32
	bytes             int64
}

type cellKey struct{ bin, source, value int }

// newServiceCounts leaves out the rows of values that are not told apart. With keepOld they count as the oldest that is.
func newServiceCounts(svc *service, pools int, keepOld bool) *serviceCounts {
	c := &serviceCounts{
		service: svc, sources: map[string]int{}, valuePlaces: map[string]int{}, cells: map[cellKey]int32{},
		stacks: map[int64]int32{}, byText: map[string]int32{}, functions: map[string]int32{},
	}
	c.Start, c.Width = time.Unix(slices.Min(slices.Collect(maps.Keys(svc.bins))), 0).UTC(), svc.width
	for name := range svc.seen {
		if keepOld {
			c.valuePlaces[name] = 0
		}
	}
	for place, v := range svc.values {
		c.Values, c.valuePlaces[v.Value] = append(c.Values, detect.Value{Name: v.Value, First: v.First}), place
	}
	c.poolHosts(pools)
	return c
}

// poolHosts pools only hosts that came and went together, so that a pool keeps its level as one host would.
func (c *serviceCounts) poolHosts(pools int) {
	type pool struct {
		lifetime
		number int
	}
	sources, members := map[pool]int{}, map[lifetime]int{}
	for _, name := range slices.Sorted(maps.Keys(c.hosts)) {
		life := lifetime{c.binStart(c.hosts[name].first), c.binStart(c.hosts[name].last)}
		key := pool{life, members[life] % pools}
		members[life]++
		if _, known := sources[key]; !known {
			sources[key] = len(sources)
		}
		c.sources[name] = sources[key]
	}
	c.Sources = len(sources)
}

func (c *serviceCounts) addStack(id int64, text string) int32 {
	text = cmp.Or(text, folded.UnknownFrame)
	stack, known := c.byText[text]
	if !known {
		var frames []int32
		for frame := range strings.SplitSeq(text, string(folded.Separator)) {
			function, known := c.functions[frame]
			if !known {
				frame, function = strings.Clone(frame), int32(len(c.Functions))
				c.functions[frame], c.Functions = function, append(c.Functions, folded.Unescape(frame))
				c.bytes += bytesPerFunction + int64(len(frame))
			}
			frames = append(frames, function)
		}
		stack, c.Stacks = int32(len(c.Stacks)), append(c.Stacks, detect.Stack{Frames: frames})
		c.byText[strings.Clone(text)] = stack
		c.bytes += bytesPerStack + bytesPerFrame*int64(len(frames)) + int64(len(text))
	}
	c.stacks[id] = stack
	c.bytes += bytesPerStack / 4
	return stack
}

func (c *serviceCounts) add(rows *seriesRows, row int, stack int32, weight int64) {
	source, knownHost := c.sources[rows.hosts.Text(row)]
	value, knownValue := c.valuePlaces[rows.value(row)]
	start := c.binStart(rows.seconds(row))
	if _, knownBin := c.bins[start]; !knownHost || !knownValue || !knownBin || weight <= 0 {
		return // The row may have come since the survey.
	}
	key := cellKey{int((start - c.Start.Unix()) / int64(c.Width/time.Second)), source, value}
	cell, known := c.cells[key]
	if !known {
		cell, c.Cells = int32(len(c.Cells)), append(c.Cells, detect.Cell{Bin: key.bin, Source: source, Value: value})
		c.cells[key] = cell
		c.bytes += bytesPerCell
	}
	c.Cells[cell].Samples += float64(rows.weight(row))
	c.Cells[cell].Weight += float64(weight)
	entries := &c.Stacks[stack].Entries
	room := cap(*entries)
	if len(*entries) == room {
		*entries = mergeEntries(*entries)
	}
	*entries = append(*entries, detect.Entry{Cell: cell, Weight: float32(weight)})
	c.bytes += bytesPerEntry * int64(cap(*entries)-room)
}

// mergeEntries adds up those of one cell, so that memory follows the cells and not the rows. It leaves a third of the room free.
func mergeEntries(entries []detect.Entry) []detect.Entry {
	slices.SortFunc(entries, func(a, b detect.Entry) int { return cmp.Compare(a.Cell, b.Cell) })
	merged := entries[:0]
	for _, entry := range entries {
		if last := len(merged) - 1; last >= 0 && merged[last].Cell == entry.Cell {
			merged[last].Weight += entry.Weight
		} else {
			merged = append(merged, entry)
		}
	}
	return slices.Grow(merged, len(merged)/2)
}

package query

import (
	"context"
	"errors"
	"fmt"
	"runtime"
	"strings"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/fleetprof/fleetprof/internal/archive"
)

const (
	// remoteReaders is how many sources are read at once from a bucket, where each mostly waits.
	remoteReaders = 8
	// bytesPerReader is what a query must be allowed for each source that it reads at once.
	bytesPerReader = 128 << 20
)

// scanFunc visits the selected rows of one source.
type scanFunc func(visit func(*archive.Group) error) error

// errSeenEnough ends a scan early, and is no failure.
var errSeenEnough = errors.New("the remaining rows do not matter")

func unlessSeenEnough(err error) error {
	if errors.Is(err, errSeenEnough) {
		return nil
	}
	return err
}

// eachPartial works out a partial result for each source of a request, several at once, and hands them to use in the
// sources' order. They are cached, so kind must say all that read depends on besides the rows, and use must not change them.
func eachPartial[T sized](ctx context.Context, e *Engine, request archive.Request, kind string, read func(scanFunc) (T, error), use func(T) error) error {
	sources, err := archive.Sources(ctx, e.Store, request)
	if err != nil {
		return err
	}
	tasks, ctx := errgroup.WithContext(ctx)
	// Each task waits for the one before it, and so no more results are held than there are readers.
	tasks.SetLimit(e.readers())
	turn := make(chan struct{})
	close(turn)
	for _, source := range sources {
		if ctx.Err() != nil {
			tasks.Go(ctx.Err)
			break
		}
		mine, next := turn, make(chan struct{})
		turn = next
		tasks.Go(func() error {
			key, err := e.rowsKey(ctx, request, source)
			if err != nil {
				return err
			}
			partial, err := cached(ctx, e.Cache, joinKeys(kind, key), func() (T, error) {
				return read(func(visit func(*archive.Group) error) error {
					if key == noRows {
						return nil
					}
					return unlessSeenEnough(source.Scan(ctx, e.Store, &request, visit))
				})
			})
			if err != nil {
				return err
			}
			select {
			case <-mine:
			case <-ctx.Done():
				return ctx.Err()
			}
			if err = use(partial); err == nil {
				close(next)
			}
			return err
		})
	}
	return tasks.Wait()
}

func (e *Engine) readers() int {
	readers := runtime.GOMAXPROCS(0)
	if !e.Store.Local() {
		readers = max(readers, remoteReaders)
	}
	return int(max(min(int64(readers), e.maxBytes()/bytesPerReader), 1))
}

// joinKeys returns a key that is empty if one of its parts is.
func joinKeys(parts ...string) string {
	var key strings.Builder
	for _, part := range parts {
		if part == "" {
			return ""
		}
		fmt.Fprintf(&key, "%d:%s", len(part), part)
	}
	return key.String()
}

// noRows is the key of a source from which a request is known to select nothing.
const noRows = "no rows"

// rowsKey names the rows that a request selects from a source, or is empty if they are not to be cached.
// It leaves out a bound that excludes none of them, so that a range can move and still find most results.
func (e *Engine) rowsKey(ctx context.Context, request archive.Request, source archive.Source) (string, error) {
	if e.Cache == nil {
		return "", nil
	}
	conditions := "select"
	for _, m := range request.Select {
		conditions += fmt.Sprintf("%q", []string{m.Name, m.Operator, m.Value, m.OnlyForEvent})
	}
	selected := joinKeys(source.Identity(), conditions)
	if selected == "" {
		return "", nil
	}
	span := extent{First: source.Date, Last: source.Date.Add(day - time.Minute)}
	from, to := span.cuts(request)
	if source.Entry != nil {
		span = extent{First: source.Date.Add(time.Duration(source.Entry.First) * time.Minute), Last: source.Date.Add(time.Duration(source.Entry.Last) * time.Minute)}
		from, to = span.cuts(request)
	} else if !from.IsZero() || !to.IsZero() {
		found, err := cached(ctx, e.Cache, joinKeys("span", selected), func() (x extent, _ error) {
			unbounded := request
			unbounded.From, unbounded.To, unbounded.Detail = time.Time{}, time.Time{}, archive.TotalsOnly
			err := source.Scan(ctx, e.Store, &unbounded, x.add)
			return x, err
		})
		if err != nil {
			return "", err
		}
		if from, to = found.cuts(request); found.First.IsZero() || from.After(found.Last) || !to.IsZero() && !to.After(found.First) {
			return noRows, nil
		}
	}
	return joinKeys(selected, fmt.Sprint(from.Unix(), to.Unix(), source.Splits(request.From, request.To))), nil
}

// cuts returns those bounds of a request that exclude some of the extent. They are rounded up to a minute, as rows have no times between.
func (x extent) cuts(request archive.Request) (from, to time.Time) {
	if request.From.After(x.First) {
		from = nextMinute(request.From)
	}
	if !request.To.IsZero() && !request.To.After(x.Last) {
		to = nextMinute(request.To)
	}
	return from, to
}

// pinnedMerge is a merge whose sources have been chosen, for results that cannot be put together from those of each source.
type pinnedMerge struct {
	archive.Merge
	sources archive.MergeSources
	// key names all the rows that it will read, or is empty.
	key string
}

func (e *Engine) pin(ctx context.Context, request archive.Request) (m *pinnedMerge, err error) {
	m = &pinnedMerge{Merge: archive.Merge{Request: request, MaxBytes: e.maxBytes()}}
	if m.sources, err = m.Sources(ctx, e.Store); err != nil {
		return nil, err
	}
	// A gauge's snapshots are counted on rows that the selector leaves out.
	counted := request.ForSnapshots()
	keys := []string{"select" + request.Select.String()}
	for _, source := range m.sources.Rows {
		key, err := e.rowsKey(ctx, counted, source)
		if err != nil {
			return nil, err
		}
		if key != noRows {
			keys = append(keys, key)
		}
	}
	m.key = joinKeys(keys...)
	return m, nil
}

// run hands the rows to visit, with gauges averaged. held says how much memory the visitor holds.
func (m *pinnedMerge) run(ctx context.Context, e *Engine, held func() int64, visit func(archive.Rows) error) error {
	m.Held = held
	return unlessSeenEnough(m.RunOn(ctx, e.Store, m.sources, visit))
}

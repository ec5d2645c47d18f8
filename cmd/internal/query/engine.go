package query

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"slices"
	"strings"
	"sync"

	"github.com/fleetprof/fleetprof/internal/archive"
	"github.com/fleetprof/fleetprof/internal/archive/selector"
	"github.com/fleetprof/fleetprof/internal/store"
	"github.com/fleetprof/fleetprof/internal/store/storeurl"
	"github.com/fleetprof/fleetprof/internal/table/columns"
)

// DefaultMaxBytes holds some millions of distinct stacks.
const DefaultMaxBytes = 1 << 30

// defaultEvent is shown wherever it exists and no other is asked for.
const defaultEvent = "cpu"

// Engine answers queries from one store. It is safe for concurrent use.
type Engine struct {
	Store store.Bucket
	// MaxBytes bounds what one query holds. Zero means [DefaultMaxBytes].
	MaxBytes int64
	// Cache may be nil.
	Cache *Cache
}

// OpenStore opens a store for reading. A folder that is not there is an error, where a writer would create it.
func OpenStore(ctx context.Context, location string) (store.Bucket, error) {
	bucket, err := storeurl.Open(ctx, location)
	if err != nil || !bucket.Local() {
		return bucket, err
	}
	switch info, err := os.Stat(location); {
	case errors.Is(err, fs.ErrNotExist):
		return nil, fmt.Errorf("there is no store at %s; give its folder with --store, or make one with 'fleetprof run'", location)
	case err != nil:
		return nil, err
	case !info.IsDir():
		return nil, fmt.Errorf("%s is a file; --store takes the folder that holds samples/", location)
	}
	return bucket, nil
}

func (e *Engine) maxBytes() int64 { return cmp.Or(e.MaxBytes, DefaultMaxBytes) }

// allow refuses a query that holds too much.
func (e *Engine) allow(held int64) error {
	if held > e.maxBytes() {
		return archive.TooManyStacks(e.maxBytes())
	}
	return nil
}

// request is the one place where the engine's requests to the archive are made.
func (e *Engine) request(of Selection, detail archive.Detail) archive.Request {
	return archive.Request{Table: archive.Samples, Select: underEveryName(of.Select), From: of.From, To: of.To, Detail: detail}
}

// Event is what a profile measures.
type Event struct {
	Name string `json:"name"`
	Unit string `json:"unit"`
	// Kind is sampled, total or gauge.
	Kind    string `json:"kind"`
	Samples int64  `json:"samples"`
}

// scope is the one event that a query reads. Its unit and kind are learned from the first row.
type scope struct {
	Event
	matchers []selector.Matcher
	// found tells, for the selection and the base, whether any row matched.
	found [2]bool
	// rounded is set if a bound fell inside an hour of which only the roll-up is left.
	rounded bool
	// snapshots finds running totals that were added up.
	snapshots [2]runningTotals
	// remarks are further notes for the reader.
	remarks []string
}

func newScope(event string, matchers ...selector.Matcher) *scope {
	return &scope{Event: Event{Name: event}, matchers: append(matchers, selector.Equal("event", event))}
}

// narrow returns the part of a selection that is in scope.
func (s *scope) narrow(of Selection) Selection {
	of.Select = of.Select.And(s.matchers...)
	return of
}

// usedTexts returns the distinct texts of a leaf. They share its memory.
func usedTexts(leaf columns.Leaf) (texts []string) {
	if leaf.Dictionary.Len() == 1 && leaf.Len() > 0 {
		return []string{leaf.Text(0)}
	}
	seen := make([]bool, leaf.Dictionary.Len())
	for _, code := range leaf.Int32s {
		if !seen[code] {
			seen[code], texts = true, append(texts, leaf.Dictionary.Text(code))
		}
	}
	return texts
}

// withEvent is [Engine.readEvent], with a note if uncommitted rows or damaged files are missing from what was read.
func (e *Engine) withEvent(ctx context.Context, q *Query, read func(*scope) error) (*scope, error) {
	setAside := sync.OnceValues(func() (int, error) { return e.countSetAside(ctx, q) })
	if !e.Store.Local() {
		go setAside() //nolint:errcheck // The call below gets the error.
	}
	s, err := e.readEvent(ctx, q, read)
	empty, isEmpty := errors.AsType[*EmptyError](err)
	if err != nil && !isEmpty {
		return s, err
	}
	for _, note := range archive.TallyNotes(ctx) {
		if s.remarks = append(s.remarks, note); isEmpty {
			empty.Reason += ". " + note
		}
	}
	count, failure := setAside()
	if count > 0 {
		note := fmt.Sprintf("Warning: samples may be missing, since damaged files of these dates (%d) were moved to %s; see 'fleetprof status'.", count, archive.DamagedFolder)
		if s.remarks = append(s.remarks, note); isEmpty {
			empty.Reason += ". " + note
		}
	}
	return s, cmp.Or(failure, err)
}

// countSetAside counts the damaged files of the first side that has any.
func (e *Engine) countSetAside(ctx context.Context, q *Query) (int, error) {
	for _, selection := range q.sides() {
		if count, err := archive.CountSetAside(ctx, e.Store, e.request(selection, archive.TotalsOnly)); count > 0 || err != nil {
			return count, err
		}
	}
	return 0, nil
}

// readEvent runs read for the query's event. Finding out which events and units exist costs a scan, so the
// likely one is tried first, and read must start afresh each time. If no row matches, the error is an [*EmptyError].
func (e *Engine) readEvent(ctx context.Context, q *Query, read func(*scope) error) (*scope, error) {
	s := newScope(cmp.Or(q.Event, defaultEvent))
	err := read(s)
	if err == nil && q.exact && !s.found[0] {
		return s, &EmptyError{fmt.Sprintf("no samples of %q match %s", q.Event, q.Selection)}
	}
	if errors.Is(err, errMixedUnits) {
		s, err = e.inMainUnit(ctx, q, s.Name, read)
	}
	if err != nil || s.found[0] && (q.Event != "" || s.isCPUTime()) {
		return s, err
	}
	catalog, err := e.Catalog(ctx, q.Selection)
	if err != nil {
		return s, err
	}
	i := slices.IndexFunc(catalog.Events, func(event Event) bool {
		name, hasUnit := strings.CutSuffix(q.Event, "@"+event.Unit)
		return q.Event == "" || hasUnit && sameEvent(name, event.Name)
	})
	if i < 0 {
		return s, e.explainEmpty(ctx, q.Selection, q.Event)
	}
	event := catalog.Events[i]
	if q.Event == "" && catalog.hasSeveralUnits(event.Name) {
		return e.inMainUnit(ctx, q, event.Name, read)
	}
	s = newScope(cmp.Or(strings.TrimSuffix(q.Event, "@"+event.Unit), event.Name), selector.Equal("unit", event.Unit))
	if err := read(s); err != nil || s.found[0] {
		return s, err
	}
	return s, e.explainEmpty(ctx, q.Selection, q.Event)
}

// inMainUnit runs read for an event that comes in several units, and notes those that it leaves out.
func (e *Engine) inMainUnit(ctx context.Context, q *Query, event string, read func(*scope) error) (*scope, error) {
	units, err := archive.Units(ctx, e.Store, e.request(newScope(event).narrow(q.Selection), archive.TotalsOnly), event)
	if err != nil || len(units) == 0 {
		return newScope(event), err
	}
	s := newScope(event, selector.Equal("unit", units[0]))
	var others []string
	for _, unit := range units[1:] {
		others = append(others, event+"@"+unit)
	}
	note := fmt.Sprintf("%.200q comes in units that cannot be added, and only its rows in %.200q are shown.", event, units[0])
	if len(others) > 0 { // If there are none, the other units are only in the base.
		note += " For the others, ask for the event " + some(others) + "."
	}
	s.remarks = []string{note}
	return s, read(s)
}

// needBase fails if a comparison has nothing to compare with, and notes if it is unfair.
func (e *Engine) needBase(ctx context.Context, q *Query, s *scope) error {
	if q.Base == nil || s.found[1] {
		return e.noteUnevenCover(ctx, q, s)
	}
	err := e.explainEmpty(ctx, *q.Base, s.Name)
	if empty, ok := errors.AsType[*EmptyError](err); ok {
		empty.Reason = "the base is empty: " + empty.Reason
	}
	return err
}

// notes returns what a reader should know about the answer.
func (s *scope) notes() []string {
	notes := slices.Clone(s.remarks)
	if s.rounded {
		notes = append(notes, "Only hourly rows are left for part of this range, so an hour there counts whole if it begins within the range.")
	}
	if service := cmp.Or(s.snapshots[0].repeatedBy, s.snapshots[1].repeatedBy); service != "" {
		notes = append(notes, fmt.Sprintf("Warning: the service %.200q sent %.200q repeatedly as running totals since its process started. "+
			"They are added up here, so the result may be too large; send differences instead (in Go, fetch with ?seconds=N).", service, s.Name))
	}
	return notes
}

package archive

import (
	"context"
	"fmt"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/fleetprof/fleetprof/internal/archive/selector"
	"github.com/fleetprof/fleetprof/internal/store"
)

// Snapshot keeps the samples table as its first reader found it, uncommitted rows included, so that several
// answers agree while rows keep arriving. It holds what that reader asked for, and takes in more only
// for a request that reaches beyond. So the widest request should come first.
//
// It cannot keep a job from replacing or deleting a file. A read then fails, with an error for which [Overtaken] is true.
// The zero value is ready, and is safe for concurrent use.
type Snapshot struct {
	bytes atomic.Int64

	mutex sync.Mutex
	parts []*snapshotPart
	notes []string
	// tags holds the version in which each file was first seen.
	tags map[string]string
}

// snapshotPart is the rows that one request selects, in all their detail.
type snapshotPart struct {
	request Request
	days    []listedDay
}

type snapshotKey struct{}

// WithSnapshot returns a context under which [Sources] of the samples table come from a snapshot.
func WithSnapshot(ctx context.Context, s *Snapshot) context.Context {
	return context.WithValue(ctx, snapshotKey{}, s)
}

// EnsureSnapshot returns a context with a new snapshot, unless it has one.
func EnsureSnapshot(ctx context.Context) context.Context {
	if snapshotOf(ctx) != nil {
		return ctx
	}
	return WithSnapshot(ctx, new(Snapshot))
}

func snapshotOf(ctx context.Context) *Snapshot {
	s, _ := ctx.Value(snapshotKey{}).(*Snapshot)
	return s
}

// Bytes estimates the memory that the snapshot holds.
func (s *Snapshot) Bytes() int64 { return s.bytes.Load() }

func (s *Snapshot) sources(ctx context.Context, bucket store.Bucket, request Request) ([]Source, error) {
	part, err := s.partFor(ctx, bucket, request)
	if err != nil {
		return nil, err
	}
	days := slices.DeleteFunc(slices.Clone(part.days), func(d listedDay) bool { return !request.touches(d.Date) })
	sources, err := forEachDate(ctx, days, func(ctx context.Context, d listedDay) ([]Source, error) {
		choice, err := d.Choose(ctx, bucket, request.want(d.Date))
		if err != nil {
			return nil, err
		}
		return request.sourcesIn(ctx, bucket, d, choice)
	})
	for i := 0; i < len(sources) && err == nil; i++ {
		err = s.checkUnchanged(ctx, bucket, sources[i])
	}
	return sources, err
}

func (s *Snapshot) partFor(ctx context.Context, bucket store.Bucket, request Request) (*snapshotPart, error) {
	s.mutex.Lock()
	defer s.mutex.Unlock()
	if i := slices.IndexFunc(s.parts, func(p *snapshotPart) bool { return p.covers(request) }); i >= 0 {
		return s.parts[i], nil
	}
	// Later readers may want other events, or the rows that count a gauge's snapshots.
	bySource := slices.DeleteFunc(slices.Clone(request.Select), func(m selector.Matcher) bool {
		return !slices.Contains([]string{"service", "host", "process"}, m.Name)
	})
	wide := Request{Table: Samples, From: request.From, To: request.To, Select: bySource, Detail: WholeRows}
	uncommitted := wide.takePending(ctx)
	dates, err := wide.datesWith(ctx, bucket, uncommitted)
	if err != nil {
		return nil, err
	}
	days, err := forEachDate(ctx, dates, func(ctx context.Context, date time.Time) ([]listedDay, error) {
		listed, _, err := uncommitted.choose(ctx, bucket, Samples, date, wide.want(date))
		return []listedDay{listed}, err
	})
	if err == nil {
		err = ctx.Err() // A reader that gave up may not have waited for the workers.
	}
	if err != nil {
		return nil, err
	}
	for _, listed := range days {
		s.bytes.Add(listed.bytes())
	}
	if len(s.notes) == 0 && uncommitted.tallies != nil {
		s.notes = uncommitted.tallies.Notes()
	}
	part := &snapshotPart{wide, days}
	s.parts = append(s.parts, part)
	return part, nil
}

func (p *snapshotPart) covers(request Request) bool {
	lacks := func(m selector.Matcher) bool {
		return !slices.ContainsFunc(request.Select, func(other selector.Matcher) bool {
			return other.Name == m.Name && other.Operator == m.Operator && other.Value == m.Value && other.OnlyForEvent == m.OnlyForEvent
		})
	}
	endsWithin := p.request.To.IsZero() || !request.To.IsZero() && !request.To.After(p.request.To)
	return endsWithin && !request.From.Before(p.request.From) && !slices.ContainsFunc(p.request.Select, lacks)
}

// checkUnchanged is for a local folder, where opening a file gives whichever version is there. A bucket gives the listed one, or fails.
func (s *Snapshot) checkUnchanged(ctx context.Context, bucket store.Bucket, source Source) (err error) {
	if !bucket.Local() || source.inMemory != nil {
		return nil
	}
	now := source.object
	if source.Table != Samples { // Only commit files have just been looked at.
		if now, err = bucket.Stat(ctx, source.Key); err != nil {
			return err
		}
	}
	s.mutex.Lock()
	defer s.mutex.Unlock()
	if s.tags == nil {
		s.tags = map[string]string{}
	}
	if _, seen := s.tags[source.Key]; !seen {
		s.tags[source.Key] = source.object.Tag
	}
	if s.tags[source.Key] != now.Tag {
		return fmt.Errorf("%s: %w", bucket.Location(source.Key), store.ErrChanged)
	}
	return nil
}

func (s *Snapshot) tallyNotes() []string {
	s.mutex.Lock()
	defer s.mutex.Unlock()
	return s.notes
}

func (d listedDay) bytes() int64 {
	const bytesPerDay, bytesPerFile = 1 << 10, 512
	size := bytesPerDay + bytesPerFile*(len(d.Files)+len(d.Parts))
	for _, file := range d.uncommitted {
		size += len(file.inMemory)
	}
	return int64(size)
}

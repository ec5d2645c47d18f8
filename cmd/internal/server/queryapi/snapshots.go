package queryapi

import (
	"cmp"
	"context"
	"crypto/rand"
	"errors"
	"net/http"
	"slices"
	"sync"
	"time"

	"github.com/fleetprof/fleetprof/cmd/internal/query"
	"github.com/fleetprof/fleetprof/internal/archive"
)

// The page opens a snapshot, and names it in this header of each request, so that all it shows is of the same rows.
const snapshotHeader = "Fleetprof-Snapshot"

const (
	maxSnapshots = 256
	// snapshotIdle is how long a snapshot outlasts its last use.
	snapshotIdle = time.Hour
)

// errSnapshotGone has the page start again.
var errSnapshotGone = errors.New("the server no longer has the samples as they were when the page loaded them; refresh it")

type snapshot struct {
	archive.Snapshot
	id string
	// opened stands for "now" in its queries.
	opened, used time.Time
}

// snapshots holds those that pages have opened.
type snapshots struct {
	maxBytes int64

	mutex sync.Mutex
	// kept has the one that was used longest ago first.
	kept []*snapshot
}

func newSnapshots(engine *query.Engine) *snapshots {
	return &snapshots{maxBytes: cmp.Or(engine.MaxBytes, query.DefaultMaxBytes) / 4}
}

func (s *snapshots) open(now time.Time) *snapshot {
	s.mutex.Lock()
	defer s.mutex.Unlock()
	opened := &snapshot{id: rand.Text(), opened: now, used: now}
	s.kept = append(s.kept, opened)
	s.trim(now)
	return opened
}

// use may return nil.
func (s *snapshots) use(id string, now time.Time) *snapshot {
	s.mutex.Lock()
	defer s.mutex.Unlock()
	i := slices.IndexFunc(s.kept, func(kept *snapshot) bool { return kept.id == id && now.Sub(kept.used) < snapshotIdle })
	if i < 0 {
		return nil
	}
	found := s.kept[i]
	found.used, s.kept = now, append(slices.Delete(s.kept, i, i+1), found)
	s.trim(now)
	return found
}

func (s *snapshots) trim(now time.Time) {
	var bytes int64
	for i, kept := range slices.Backward(s.kept) {
		if bytes += kept.Bytes(); bytes > s.maxBytes || len(s.kept)-i > maxSnapshots || now.Sub(kept.used) >= snapshotIdle {
			s.kept = slices.Delete(s.kept, 0, i+1)
			return
		}
	}
}

func (r *routes) openSnapshot(w http.ResponseWriter, _ *http.Request) error {
	w.Header().Set("Cache-Control", "no-store")
	writeJSON(w, http.StatusOK, map[string]string{"id": r.snapshots.open(time.Now()).id})
	return nil
}

type openedKey struct{}

// inSnapshot runs a route on the snapshot that its request names, if any.
func (r *routes) inSnapshot(route handler) handler {
	return func(w http.ResponseWriter, request *http.Request) error {
		id := request.Header.Get(snapshotHeader)
		if id == "" {
			return route(w, request)
		}
		named := r.snapshots.use(id, time.Now())
		if named == nil {
			return errSnapshotGone
		}
		ctx := archive.WithSnapshot(context.WithValue(request.Context(), openedKey{}, named.opened), &named.Snapshot)
		err := route(w, request.WithContext(ctx))
		if archive.Overtaken(err) {
			return errSnapshotGone
		}
		return err
	}
}

// nowOf returns the time that a range such as now-1h counts from.
func nowOf(request *http.Request) time.Time {
	if opened, found := request.Context().Value(openedKey{}).(time.Time); found {
		return opened
	}
	return time.Now()
}

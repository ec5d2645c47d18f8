package server

import (
	"context"
	"errors"
	"net/http"

	"github.com/fleetprof/fleetprof/internal/archive/maintain"
	"github.com/fleetprof/fleetprof/symbolize"
)

// repairNames gives archived rows the names from the store's symbol files. One repair runs at a time.
func (b *Backend) repairNames(r *http.Request) (any, error) {
	select {
	case b.repairing <- struct{}{}:
		defer func() { <-b.repairing }()
	case <-r.Context().Done():
		return nil, r.Context().Err()
	}
	// The page shows uncommitted rows too, and only files can be repaired. Workers that are behind do not hold up the rest.
	committing, cancel := context.WithTimeout(r.Context(), waitFor)
	defer cancel()
	if _, err := b.ledger.Wait(committing, true); err != nil && !errors.Is(err, context.DeadlineExceeded) {
		return nil, err
	}
	// The backend's own symbolizer may remember that a file was absent, which has since come through another server.
	symbolizer, err := symbolize.New(symbolize.Options{Store: b.Store})
	if err != nil {
		return nil, err
	}
	defer symbolizer.Close()
	return maintain.Repair(r.Context(), b.Store, symbolizer)
}

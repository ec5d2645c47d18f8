package queryapi

import (
	"net/http"
	"time"

	"github.com/fleetprof/fleetprof/cmd/internal/query"
	"github.com/fleetprof/fleetprof/internal/archive/regression"
)

// RegressionSearchRoute searches the archive, as 'fleetprof regressions' does.
const RegressionSearchRoute = "/api/v1/regressions/search"

// listRegressions answers with what the periodic search has found.
func (r *routes) listRegressions(w http.ResponseWriter, request *http.Request) error {
	kept, err := regression.Load(request.Context(), r.engine.Store)
	if err == nil {
		writeJSON(w, http.StatusOK, kept)
	}
	return err
}

func (r *routes) searchRegressions(w http.ResponseWriter, request *http.Request) error {
	values, err := parameters(request)
	if err != nil {
		return err
	}
	q, err := query.ParseRegressions(values, time.Now())
	if err != nil {
		return err
	}
	report, err := r.engine.Regressions(request.Context(), q)
	if err == nil {
		writeJSON(w, http.StatusOK, report)
	}
	return err
}

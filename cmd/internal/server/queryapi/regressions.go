package queryapi

import (
	"net/http"
	"time"

	"github.com/fleetprof/fleetprof/cmd/internal/query"
)

// RegressionSearchRoute searches the archive, as 'fleetprof regressions' does.
const RegressionSearchRoute = "/api/v1/regressions/search"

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

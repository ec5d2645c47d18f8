// Package queryapi owns the HTTP routes that read the archive: the public ones
// below /api/v1, and those below /ui/api that only the web page may rely on.
package queryapi

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"mime"
	"net/http"
	"net/url"
	"slices"
	"strconv"

	"github.com/klauspost/compress/gzhttp"

	"github.com/fleetprof/fleetprof/cmd/internal/ondemand"
	"github.com/fleetprof/fleetprof/cmd/internal/query"
	"github.com/fleetprof/fleetprof/cmd/internal/server/pyroscope"
	"github.com/fleetprof/fleetprof/internal/archive"
	"github.com/fleetprof/fleetprof/internal/store"
)

// Names that clients share.
const (
	QueryRoute = "/api/v1/query"
	// NoteHeader carries each of an answer's notes.
	NoteHeader = "Fleetprof-Note"
)

const (
	// concurrentQueries, times the engine's bound, is the memory that a server's queries take. Others wait.
	concurrentQueries = 4
	defaultMaxNodes   = 200000
)

type routes struct {
	engine *query.Engine
	// slots is a semaphore, with room for concurrentQueries.
	slots     chan struct{}
	snapshots *snapshots
}

// Mounted takes further routes that must see the same snapshots.
type Mounted struct {
	handle func(pattern string, handler http.Handler)
	routes *routes
}

// Mount adds the routes with handle, which is a server's HandleRead or a mux's Handle.
func Mount(handle func(pattern string, handler http.Handler), engine *query.Engine) Mounted {
	r := &routes{engine, make(chan struct{}, concurrentQueries), newSnapshots(engine)}
	handle("GET "+QueryRoute, r.withSlot(gzhttp.GzipHandler(r.recovering(r.profile))))
	handle("GET /api/v1/pprof", r.withSlot(r.recovering(r.pprof)))
	handle("GET /ui/api/ping", handler(ping))
	handle("GET /ui/api/snapshot", handler(r.openSnapshot))
	handle("GET /ui/api/flame", r.withSlot(gzhttp.GzipHandler(r.recovering(r.flame))))
	pyroscope.Mount(handle, func(route http.Handler) http.Handler { return r.withSlot(route) }, engine)
	handle("GET /api/v1/regressions", handler(r.listRegressions))
	handle("GET "+RegressionSearchRoute, r.withSlot(r.recovering(r.searchRegressions)))
	handle("GET "+afdoRoute, handler(r.listAFDO))
	handle("GET "+afdoRoute+"/{path...}", handler(r.downloadAFDO))
	for name, answer := range map[string]pageRoute{
		"catalog": func(ctx context.Context, q *query.Query, _ url.Values) (any, error) {
			return engine.Catalog(ctx, q.Selection)
		},
		"timeline": func(ctx context.Context, q *query.Query, _ url.Values) (any, error) { return engine.Timeline(ctx, *q) },
		"health":   func(ctx context.Context, q *query.Query, _ url.Values) (any, error) { return engine.Health(ctx, q) },
		"function": func(ctx context.Context, q *query.Query, values url.Values) (any, error) {
			return engine.Function(ctx, *q, values.Get("name"))
		},
		"breakdown": func(ctx context.Context, q *query.Query, values url.Values) (any, error) {
			return engine.Breakdown(ctx, *q, values.Get("by"), values.Get("name"))
		},
	} {
		handle("GET /ui/api/"+name, r.withSlot(gzhttp.GzipHandler(r.recovering(answer.serve))))
	}
	return Mounted{handle, r}
}

// ping tells the page that the server and its store are back.
func ping(w http.ResponseWriter, _ *http.Request) error {
	w.WriteHeader(http.StatusNoContent)
	return nil
}

// handler is a route that returns an error only before it has written anything.
type handler func(http.ResponseWriter, *http.Request) error

func (h handler) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	w.Header().Set("Cache-Control", "no-cache")
	if err := h(w, r); err != nil {
		writeJSON(w, statusOf(err), map[string]string{"error": err.Error()})
	}
}

// recovering runs a route again once a damaged file is set aside, or when a job has replaced a file under it.
func (r *routes) recovering(route handler) handler {
	return r.inSnapshot(func(w http.ResponseWriter, request *http.Request) error {
		return archive.Recovering(request.Context(), r.engine.Store, func() error { return route(w, request) })
	})
}

var errNotFound = errors.New("not found")

func statusOf(err error) int {
	switch {
	case errors.As(err, new(*query.ParameterError)):
		return http.StatusBadRequest
	case errors.As(err, new(*query.EmptyError)), errors.Is(err, errNotFound):
		return http.StatusNotFound
	case errors.Is(err, errSnapshotGone):
		return http.StatusGone
	case errors.Is(err, archive.ErrTooManyStacks), errors.Is(err, ondemand.ErrTooManyAddresses):
		return http.StatusUnprocessableEntity
	case errors.Is(err, errTooSlow):
		return http.StatusGatewayTimeout
	default:
		return http.StatusInternalServerError
	}
}

func writeJSON(w http.ResponseWriter, status int, value any) {
	if w.Header().Get("Content-Type") == "" {
		w.Header().Set("Content-Type", "application/json")
	}
	w.WriteHeader(status)
	_ = json.NewEncoder(w).Encode(value) // It fails only if the client has gone.
}

// parameters is stricter than URL.Query, which drops a pair that has a semicolon or a stray percent sign.
func parameters(r *http.Request) (url.Values, error) {
	values, err := url.ParseQuery(r.URL.RawQuery)
	if err != nil {
		return nil, &query.ParameterError{Name: "the URL", Err: fmt.Errorf("%w; percent-encode each value", err)}
	}
	return values, nil
}

func (r *routes) profile(w http.ResponseWriter, request *http.Request) error {
	values, err := parameters(request)
	if err != nil {
		return err
	}
	return r.writeProfile(w, request, values)
}

func (r *routes) pprof(w http.ResponseWriter, request *http.Request) error {
	// go tool pprof shows the body of an error only with these.
	w.Header().Set("X-Go-Pprof", "1")
	w.Header().Set("Content-Type", "text/plain; charset=utf-8")
	values, err := parameters(request)
	if err != nil {
		return err
	}
	values.Set("format", "pprof")
	return r.writeProfile(w, request, values)
}

func (r *routes) writeProfile(w http.ResponseWriter, request *http.Request, values url.Values) error {
	for name := range values {
		if !slices.ContainsFunc(query.Parameters(), func(p query.Parameter) bool { return p.Name == name }) {
			return &query.ParameterError{Name: fmt.Sprintf("%.40q", name), Err: errors.New("there is no such parameter; they are the flags of 'fleetprof query'")}
		}
	}
	q, err := query.Parse(values, nowOf(request))
	if err != nil {
		return err
	}
	answer, err := r.engine.Read(request.Context(), q)
	if err != nil {
		return err
	}
	format := q.Format.Info()
	disposition := "inline"
	if format.Binary {
		disposition = "attachment"
	}
	header := http.Header{}
	header.Set("Content-Type", format.ContentType)
	filename := store.EscapeName(answer.Event.Name) + format.Extension
	header.Set("Content-Disposition", mime.FormatMediaType(disposition, map[string]string{"filename": filename}))
	// An SVG's own script runs, but cut off from this origin and from the network.
	header.Set("Content-Security-Policy", "sandbox allow-scripts allow-modals allow-downloads; default-src 'none'; style-src 'unsafe-inline'; script-src 'unsafe-inline'")
	header[NoteHeader] = answer.Notes
	return r.send(w, request, answer, header)
}

// pageQuery reads a request of the web page, which may have parameters beyond those of its query.
func pageQuery(request *http.Request) (*query.Query, url.Values, error) {
	values, err := parameters(request)
	if err != nil {
		return nil, nil, err
	}
	q, err := query.Parse(values, nowOf(request))
	return q, values, err
}

// pageRoute answers the web page with a value to send as JSON.
type pageRoute func(context.Context, *query.Query, url.Values) (any, error)

func (route pageRoute) serve(w http.ResponseWriter, request *http.Request) error {
	q, values, err := pageQuery(request)
	if err != nil {
		return err
	}
	result, err := route(request.Context(), q, values)
	if err == nil {
		writeJSON(w, http.StatusOK, result)
	}
	return err
}

func (r *routes) flame(w http.ResponseWriter, request *http.Request) error {
	q, values, err := pageQuery(request)
	if err != nil {
		return err
	}
	maxNodes := defaultMaxNodes
	if text := values.Get("max-nodes"); text != "" {
		if maxNodes, err = strconv.Atoi(text); err != nil || maxNodes < 1 {
			return &query.ParameterError{Name: "max-nodes", Err: fmt.Errorf("%.40q is not a number above 0", text)}
		}
	}
	answer, err := r.engine.FlameJSON(request.Context(), q, maxNodes)
	if err != nil {
		return err
	}
	return r.send(w, request, answer, http.Header{"Content-Type": {"application/json"}})
}

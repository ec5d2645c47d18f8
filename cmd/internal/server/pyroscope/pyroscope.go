// Package pyroscope owns the routes that answer Pyroscope's query API, which is how Grafana and profilecli read profiles.
package pyroscope

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"io"
	"net/http"

	"connectrpc.com/connect"
	"github.com/grafana/pyroscope/api/gen/proto/go/querier/v1/querierv1connect"
	settingsv1 "github.com/grafana/pyroscope/api/gen/proto/go/settings/v1"
	"github.com/grafana/pyroscope/api/gen/proto/go/settings/v1/settingsv1connect"
	"github.com/klauspost/compress/gzhttp"

	"github.com/fleetprof/fleetprof/cmd/internal/query"
	"github.com/fleetprof/fleetprof/internal/archive"
)

// maxRequestBytes has room for a call site of a thousand long names.
const maxRequestBytes = 1 << 20

// querier answers 501 to the calls that it has no method for.
type querier struct {
	querierv1connect.UnimplementedQuerierServiceHandler
	engine *query.Engine
}

// Mount adds the routes with handle. withSlot has a route count among the server's concurrent queries.
func Mount(handle func(pattern string, handler http.Handler), withSlot func(http.Handler) http.Handler, engine *query.Engine) {
	q := &querier{engine: engine}
	bounded := connect.WithReadMaxBytes(maxRequestBytes)
	path, calls := querierv1connect.NewQuerierServiceHandler(q, bounded, connect.WithInterceptors(connect.UnaryInterceptorFunc(q.intercept)))
	handle("POST "+path, withWholeBody(withSlot(calls)))
	path, calls = settingsv1connect.NewSettingsServiceHandler(noSettings{}, bounded)
	handle("POST "+path, calls)
	handle("GET /pyroscope/render", withSlot(gzhttp.GzipHandler(q.rendering(q.render))))
	handle("GET /pyroscope/render-diff", withSlot(gzhttp.GzipHandler(q.rendering(q.renderDiff))))
}

// withWholeBody reads a request before its route runs, so that a client that sends slowly holds no slot.
func withWholeBody(route http.Handler) http.Handler {
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		body, err := io.ReadAll(io.LimitReader(r.Body, maxRequestBytes+1)) // The route refuses the extra byte.
		if err != nil {
			http.Error(w, "reading the body: "+err.Error(), http.StatusRequestTimeout)
			return
		}
		r = r.WithContext(r.Context())
		r.Body = io.NopCloser(bytes.NewReader(body))
		route.ServeHTTP(w, r)
	})
}

func (q *querier) intercept(call connect.UnaryFunc) connect.UnaryFunc {
	return func(ctx context.Context, request connect.AnyRequest) (response connect.AnyResponse, _ error) {
		err := q.recovering(ctx, func() (err error) {
			response, err = call(ctx, request)
			return err
		})
		return response, err
	}
}

// recovering repeats work once a damaged file is set aside or a replaced one is met, and gives its error a code.
func (q *querier) recovering(ctx context.Context, work func() error) error {
	switch err := archive.Recovering(ctx, q.engine.Store, work); {
	case err == nil, errors.As(err, new(*connect.Error)), ctx.Err() != nil:
		return err
	case errors.Is(err, archive.ErrTooManyStacks):
		return connect.NewError(connect.CodeResourceExhausted, err)
	default:
		return connect.NewError(connect.CodeInternal, err)
	}
}

func invalid(format string, args ...any) error {
	return connect.NewError(connect.CodeInvalidArgument, fmt.Errorf(format, args...))
}

func unsupported(format string, args ...any) error {
	return connect.NewError(connect.CodeUnimplemented, fmt.Errorf(format, args...))
}

// isEmpty reports whether nothing matched, which to Pyroscope's clients is an answer.
func isEmpty(err error) bool { return errors.As(err, new(*query.EmptyError)) }

// noSettings has Profiles Drilldown use its defaults. Were the call to fail, it would hide the details of functions.
type noSettings struct {
	settingsv1connect.UnimplementedSettingsServiceHandler
}

func (noSettings) Get(context.Context, *connect.Request[settingsv1.GetSettingsRequest]) (*connect.Response[settingsv1.GetSettingsResponse], error) {
	return connect.NewResponse(new(settingsv1.GetSettingsResponse)), nil
}

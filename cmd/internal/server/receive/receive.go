// Package receive owns the HTTP and gRPC routes by which other tools push
// profiles: plain files, Pyroscope's two protocols, and OTLP.
//
// A route answers success only after every batch has been published.
package receive

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"net/http"
	"time"

	"github.com/fleetprof/fleetprof/internal/format/convert"
	"github.com/fleetprof/fleetprof/internal/limit/budget"
	"github.com/fleetprof/fleetprof/internal/limit/stall"
	"github.com/fleetprof/fleetprof/schemas/batch"
)

// Limits on one request, after decompression.
const (
	// maxProfileBytes is the size that OTLP advises, and 16 times what Pyroscope allows.
	maxProfileBytes = 64 << 20
	// maxCaptureBytes bounds a perf.data, which is kept in a temporary file.
	maxCaptureBytes = 8 << 30
	// slotWait is how long a request waits for a free slot. SDKs give up after 10 seconds.
	slotWait = 5 * time.Second
)

// Config joins the routes to the rest of a server.
type Config struct {
	// Publish returns nil once the batch is safe. Any error is answered with a status that clients retry on.
	Publish func(context.Context, *batch.Batch) error
	// Log is told of refused requests, and of warnings about others. It may be nil.
	Log *slog.Logger
}

type receiver struct {
	Config
	pool   pool
	pushed recentIDs
	warned recentIDs
	// uploads has a slot for each file that may be read at one time.
	uploads *stall.Slots
}

// Register adds the routes. handle is like [http.ServeMux.Handle]; gRPC needs a server that speaks HTTP/2.
func Register(handle func(pattern string, handler http.Handler), config Config) {
	if config.Log == nil {
		config.Log = slog.New(slog.DiscardHandler)
	}
	r := &receiver{Config: config, pool: newPool(), uploads: stall.NewSlots(maxUploads)}
	calls := readingFirst(r.grpcServer())
	handle("POST /api/v1/ingest", r.route(r.takeFiles, writePlainError))
	handle("POST /ingest", r.route(r.takePyroscope, writePlainError))
	handle("POST /pyroscope/ingest", r.route(r.takePyroscope, writePlainError))
	handle("POST /"+pushService+"/Push", unlessGRPC(calls, r.route(r.takeConnectPush, writeConnectError)))
	handle("POST /v1development/profiles", r.route(r.takeOTLP, writeOTLPError))
	handle("POST /"+otlpService+"/Export", calls)
}

// refusal is an error with the HTTP status that tells it.
type refusal struct {
	status int
	error
}

func (r refusal) Unwrap() error { return r.error }

func refuse(status int, format string, args ...any) error {
	return refusal{status, fmt.Errorf(format, args...)}
}

// statusOf returns the status for an error. One that no one has classed is the fault of the profile.
func statusOf(err error) int {
	if r, ok := errors.AsType[refusal](err); ok {
		return r.status
	}
	if errors.Is(err, budget.ErrBusy) {
		return http.StatusTooManyRequests
	}
	if errors.Is(err, budget.ErrTooLarge) || errors.Is(err, convert.ErrTooLarge) || errors.Is(err, batch.ErrTooLarge) {
		return http.StatusRequestEntityTooLarge
	}
	return http.StatusUnprocessableEntity
}

func mayRetry(status int) bool {
	return status == http.StatusTooManyRequests || status == http.StatusServiceUnavailable
}

type errorWriter func(w http.ResponseWriter, request *http.Request, status int, err error)

// route makes a handler of take, which itself answers only when it succeeds.
func (r *receiver) route(take func(http.ResponseWriter, *http.Request) error, writeError errorWriter) http.Handler {
	return http.HandlerFunc(func(w http.ResponseWriter, request *http.Request) {
		err := take(w, request)
		if err == nil {
			return
		}
		status := statusOf(err)
		if mayRetry(status) {
			w.Header().Set("Retry-After", "5")
		}
		r.Log.Warn("refused a request", "route", request.URL.Path, "from", request.RemoteAddr, "status", status, "error", err)
		writeError(w, request, status, err)
	})
}

func writePlainError(w http.ResponseWriter, _ *http.Request, status int, err error) {
	http.Error(w, err.Error(), status)
}

func (r *receiver) publish(ctx context.Context, b *batch.Batch) error {
	if err := r.Publish(ctx, b); err != nil {
		return refusal{http.StatusServiceUnavailable, err}
	}
	return nil
}

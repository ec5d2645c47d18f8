package server

import (
	"errors"
	"io"
	"net/http"
	"slices"
	"time"

	"github.com/fleetprof/fleetprof/internal/limit/stall"
)

const (
	// bodySilence is how long a client may send nothing in the middle of a body.
	bodySilence = 30 * time.Second
	// answerSilence is how long it may take none of an answer. Someone may be reading through a pager.
	answerSilence = 5 * time.Minute
	// writePiece is small enough that a client which keeps pace is seen to.
	writePiece = 16 << 10
)

// watchClient ends a request whose client has fallen silent, however long its body or its answer is,
// and lets [stall.Slots] cut off one that is slow.
func watchClient(w http.ResponseWriter, r *http.Request) (http.ResponseWriter, *http.Request) {
	controller := http.NewResponseController(w)
	ctx, watch := stall.NewWatch(r.Context(), func() {
		_, _ = controller.SetReadDeadline(time.Now()), controller.SetWriteDeadline(time.Now())
	})
	r = r.WithContext(ctx)
	if r.Body != http.NoBody {
		body := &watchedBody{r.Body, controller, watch}
		body.extend()
		r.Body = body
	}
	return &watchedAnswer{w, controller, watch}, r
}

type watchedBody struct {
	io.ReadCloser
	controller *http.ResponseController
	watch      *stall.Watch
}

func (b *watchedBody) extend() { _ = b.controller.SetReadDeadline(time.Now().Add(bodySilence)) }

func (b *watchedBody) Read(into []byte) (int, error) {
	n, err := b.watch.Transfer(b.extend, func() (int, error) { return b.ReadCloser.Read(into) })
	if errors.Is(err, io.EOF) { // A deadline that passes later would cancel the request.
		_ = b.controller.SetReadDeadline(time.Time{})
	}
	return n, err
}

type watchedAnswer struct {
	http.ResponseWriter
	controller *http.ResponseController
	watch      *stall.Watch
}

func (a *watchedAnswer) extend() { _ = a.controller.SetWriteDeadline(time.Now().Add(answerSilence)) }

func (a *watchedAnswer) Write(data []byte) (written int, err error) {
	for piece := range slices.Chunk(data, writePiece) {
		n, err := a.watch.Transfer(a.extend, func() (int, error) { return a.ResponseWriter.Write(piece) })
		if written += n; err != nil {
			return written, err
		}
	}
	return written, nil
}

// Flush is what gRPC asks of a writer.
func (a *watchedAnswer) Flush() {
	_, _ = a.watch.Transfer(a.extend, func() (int, error) { return 0, a.controller.Flush() }) // The next write fails too.
}

// Unwrap is for [http.ResponseController].
func (a *watchedAnswer) Unwrap() http.ResponseWriter { return a.ResponseWriter }

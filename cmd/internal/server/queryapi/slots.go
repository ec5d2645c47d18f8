package queryapi

import (
	"bytes"
	"cmp"
	"context"
	"fmt"
	"io"
	"maps"
	"net/http"
	"os"
	"strconv"

	"github.com/fleetprof/fleetprof/internal/store/scratch"
)

// maxBufferedBytes is how much of an answer waits for its client in memory. The rest waits in a temporary file.
const maxBufferedBytes = 512 << 10

// withSlot runs a route in one of the slots that limit concurrent queries. The answer is buffered, and
// sent after the slot is released, so a client that reads slowly holds neither a slot nor the memory of a query.
func (r *routes) withSlot(route http.Handler) handler {
	return func(w http.ResponseWriter, request *http.Request) error {
		answer := &bufferedAnswer{header: w.Header().Clone()}
		defer answer.close()
		if err := r.prepare(route, answer, request); err != nil {
			return err
		}
		maps.Copy(w.Header(), answer.header)
		// With the length, a client can tell an answer that was cut short from a whole one.
		w.Header().Set("Content-Length", strconv.FormatInt(int64(answer.start.Len())+answer.restBytes, 10))
		w.WriteHeader(cmp.Or(answer.status, http.StatusOK))
		body := io.MultiReader(&answer.start, io.NewSectionReader(answer.rest, 0, answer.restBytes))
		_, _ = io.Copy(w, body) // If this fails, it is too late to send an error.
		return nil
	}
}

func (r *routes) prepare(route http.Handler, answer *bufferedAnswer, request *http.Request) error {
	select {
	case r.slots <- struct{}{}:
		defer func() { <-r.slots }()
	case <-request.Context().Done():
		return request.Context().Err()
	}
	answer.ctx = context.WithValue(request.Context(), answerKey{}, answer)
	route.ServeHTTP(answer, request.WithContext(answer.ctx))
	return answer.err
}

type answerKey struct{}

// failAnswer has an error sent in place of what a route has written.
func failAnswer(ctx context.Context, err error) {
	answer := ctx.Value(answerKey{}).(*bufferedAnswer)
	answer.err = cmp.Or(answer.err, err)
}

// bufferedAnswer is a response that has not been sent.
type bufferedAnswer struct {
	ctx       context.Context
	header    http.Header
	status    int
	start     bytes.Buffer
	rest      *os.File
	restBytes int64
	err       error
}

func (a *bufferedAnswer) Header() http.Header { return a.header }

func (a *bufferedAnswer) WriteHeader(status int) { a.status = cmp.Or(a.status, status) }

func (a *bufferedAnswer) Write(data []byte) (n int, err error) {
	if a.err = cmp.Or(a.err, a.ctx.Err()); a.err != nil {
		return 0, a.err
	}
	if a.rest == nil {
		if a.start.Len()+len(data) <= maxBufferedBytes {
			return a.start.Write(data)
		}
		a.rest, err = scratch.Create()
	}
	if err == nil {
		n, err = a.rest.Write(data)
		a.restBytes += int64(n)
	}
	if err != nil {
		a.err = fmt.Errorf("keeping the answer until it is sent: %w; set the server's TMPDIR to a folder with room for it", err)
	}
	return n, a.err
}

func (a *bufferedAnswer) close() {
	if a.rest != nil {
		a.rest.Close()
	}
}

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

// maxHeldBytes is how much of an answer waits for its client in memory. The rest waits in a temporary file.
const maxHeldBytes = 512 << 10

// withSlot has a route write its whole answer while it holds one of the query slots, and sends that afterwards.
// So a client that reads slowly holds neither a slot nor the memory of a query.
func (r *routes) withSlot(route http.Handler) handler {
	return func(w http.ResponseWriter, request *http.Request) error {
		answer := &heldAnswer{header: w.Header().Clone()}
		defer answer.close()
		if err := r.prepare(route, answer, request); err != nil {
			return err
		}
		maps.Copy(w.Header(), answer.header)
		w.Header().Set("Content-Length", strconv.FormatInt(int64(answer.start.Len())+answer.restBytes, 10)) // Half an answer must not pass for a whole one.
		w.WriteHeader(cmp.Or(answer.status, http.StatusOK))
		_, _ = io.Copy(w, io.MultiReader(&answer.start, io.NewSectionReader(answer.rest, 0, answer.restBytes))) // The client has gone.
		return nil
	}
}

func (r *routes) prepare(route http.Handler, answer *heldAnswer, request *http.Request) error {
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
	answer := ctx.Value(answerKey{}).(*heldAnswer)
	answer.err = cmp.Or(answer.err, err)
}

// heldAnswer is a response that has not been sent.
type heldAnswer struct {
	ctx       context.Context
	header    http.Header
	status    int
	start     bytes.Buffer
	rest      *os.File
	restBytes int64
	err       error
}

func (a *heldAnswer) Header() http.Header { return a.header }

func (a *heldAnswer) WriteHeader(status int) { a.status = cmp.Or(a.status, status) }

func (a *heldAnswer) Write(data []byte) (n int, err error) {
	if a.err = cmp.Or(a.err, a.ctx.Err()); a.err != nil {
		return 0, a.err
	}
	if a.rest == nil {
		if a.start.Len()+len(data) <= maxHeldBytes {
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

func (a *heldAnswer) close() {
	if a.rest != nil {
		a.rest.Close()
	}
}

package queryapi

import (
	"bytes"
	"net/http"
	"net/http/httptest"
	"sync"
	"testing"
)

// stalledClient takes nothing until it is told to go on.
type stalledClient struct {
	*httptest.ResponseRecorder
	stalled func()
	goOn    chan struct{}
}

func (c stalledClient) Write(data []byte) (int, error) {
	c.stalled()
	<-c.goOn
	return c.ResponseRecorder.Write(data)
}

func TestStalledReadersHoldNoSlot(t *testing.T) {
	answer := bytes.Repeat([]byte("main;work 1\n"), maxBufferedBytes/4)
	r := &routes{slots: make(chan struct{}, concurrentQueries)}
	route := r.withSlot(http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) {
		for line := range bytes.Lines(answer[:120]) {
			_, _ = w.Write(line)
		}
		_, _ = w.Write(answer[120:])
	}))
	var stalled, finished sync.WaitGroup
	goOn := make(chan struct{})
	for range 3 * concurrentQueries {
		stalled.Add(1)
		finished.Go(func() {
			client := stalledClient{httptest.NewRecorder(), sync.OnceFunc(stalled.Done), goOn}
			if route.ServeHTTP(client, httptest.NewRequest(http.MethodGet, "/", nil)); !bytes.Equal(client.Body.Bytes(), answer) {
				t.Errorf("got %d bytes of %d", client.Body.Len(), len(answer))
			}
		})
	}
	if stalled.Wait(); len(r.slots) > 0 {
		t.Errorf("%d slots are held", len(r.slots))
	}
	close(goOn)
	finished.Wait()
}

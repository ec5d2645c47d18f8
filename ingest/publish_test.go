package ingest_test

import (
	"errors"
	"fmt"
	"net/http"
	"net/http/httptest"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/fleetprof/fleetprof/ingest"
	"github.com/fleetprof/fleetprof/schemas/batch"
)

func publishOnce(t *testing.T, options ingest.PublisherOptions) error {
	publisher, err := ingest.NewPublisher(options)
	if err != nil {
		return err
	}
	defer publisher.Close()
	return publisher.PublishEncoded(t.Context(), make([]byte, batch.ProducerBytes), []byte("batch"))
}

func TestOnlyAnAcknowledgementCountsAsOne(t *testing.T) {
	for _, c := range []struct {
		answers       []int
		sent, refused bool
	}{
		{[]int{503, 429, 502, 408, 204}, true, false},
		{[]int{200}, false, false}, // As a proxy's login page does.
		{[]int{302}, false, false},
		{[]int{401}, false, false},
		{[]int{503, 422}, false, true},
	} {
		var calls atomic.Int32
		server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) {
			w.Header().Set("Location", "/elsewhere")
			w.WriteHeader(c.answers[min(int(calls.Add(1)), len(c.answers))-1])
		}))
		err := publishOnce(t, ingest.PublisherOptions{Server: server.URL, Patience: time.Minute})
		server.Close()
		if (err == nil) != c.sent || errors.Is(err, ingest.ErrRefused) != c.refused || int(calls.Load()) != len(c.answers) {
			t.Errorf("%v: %v after %d calls", c.answers, err, calls.Load())
		}
	}
}

func TestAWrongAddressIsNamedWithoutItsPassword(t *testing.T) {
	gone := httptest.NewServer(nil)
	address := gone.Listener.Addr()
	gone.Close()
	for _, options := range []ingest.PublisherOptions{
		{NATS: fmt.Sprintf("nats://user:secret@%s,nats://secret@%[1]s", address)},
		{NATS: fmt.Sprintf("nats://user:secret%%zz@%s", address)},
		{NATS: fmt.Sprintf("nats://user:secret,more@%s", address)},
		{Server: fmt.Sprintf("http://user:secret@%s", address)},
		{Server: fmt.Sprintf("ftp://user:secret@%s", address)},
	} {
		options.FirstPatience = time.Nanosecond
		if err := publishOnce(t, options); err == nil || strings.Contains(err.Error(), "secret") {
			t.Errorf("%s%s: %v", options.NATS, options.Server, err)
		}
	}
}

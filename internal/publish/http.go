package publish

import (
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"net/http"

	"github.com/fleetprof/fleetprof/internal/publish/httpapi"
	"github.com/fleetprof/fleetprof/internal/publish/httpclient"
	"github.com/fleetprof/fleetprof/internal/queue/bus"
)

// httpRoute publishes through 'fleetprof serve'.
type httpRoute struct{ server *httpclient.Client }

func (r httpRoute) close() { r.server.Close() }

func (r httpRoute) publish(ctx context.Context, _, data []byte) error {
	ctx, cancel := context.WithTimeout(ctx, 4*attemptTimeout) // A device's link may be slow.
	defer cancel()
	return classifyHTTP(r.server.Call(ctx, http.MethodPost, httpapi.BatchesRoute, bytes.NewReader(data), nil))
}

func (r httpRoute) missing(ctx context.Context, offers []bus.Offer) (answer bus.Answer, err error) {
	ctx, cancel := context.WithTimeout(ctx, attemptTimeout)
	defer cancel()
	question, err := json.Marshal(offers)
	if err == nil {
		err = r.server.Call(ctx, http.MethodPost, httpapi.MissingRoute, bytes.NewReader(question), &answer)
	}
	return answer, classifyHTTP(err)
}

func (r httpRoute) upload(ctx context.Context, _ string, files []SymbolFile, _ int64, retry func(func() error) error) error {
	for _, file := range files {
		err := retry(func() error {
			content, err := file.open()
			if err != nil {
				return err
			}
			defer content.Close()
			_, err = r.server.Upload(ctx, file.offer(), content)
			return classifyHTTP(err)
		})
		if err != nil {
			return err
		}
	}
	return nil
}

func classifyHTTP(err error) error {
	refusal, answered := errors.AsType[*httpclient.Refusal](err)
	switch {
	case httpclient.IsTransient(err):
		return transientError{err, answered}
	case answered && (refusal.Status == http.StatusRequestEntityTooLarge || refusal.Status == http.StatusUnprocessableEntity):
		return fmt.Errorf("%w: %w", ErrRefused, err)
	}
	return err
}

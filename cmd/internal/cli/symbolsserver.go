package cli

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"strings"

	"github.com/fleetprof/fleetprof/internal/archive"
	"github.com/fleetprof/fleetprof/internal/publish/httpapi"
	"github.com/fleetprof/fleetprof/internal/publish/httpclient"
	"github.com/fleetprof/fleetprof/internal/queue/bus"
	"github.com/fleetprof/fleetprof/symbolize"
)

// serverSymbols is the symbol store behind 'fleetprof serve'.
type serverSymbols struct{ *httpclient.Client }

// add does not ask first whether the store lacks the file: only the server can tell if what it holds is damaged.
func (s serverSymbols) add(ctx context.Context, source symbolize.Source) (bool, error) {
	content, err := source.Open()
	if err != nil {
		return false, fmt.Errorf("%w: %w", symbolize.ErrRejected, err)
	}
	defer content.Close()
	added, err := s.Upload(ctx, bus.Offer{BuildID: source.BuildID, Kind: string(source.Kind), Name: source.Name}, content)
	if refusal, ok := errors.AsType[*httpclient.Refusal](err); ok && refusal.Status == http.StatusUnprocessableEntity {
		err = fmt.Errorf("%w%s", symbolize.ErrRejected, strings.TrimPrefix(refusal.Text, symbolize.ErrRejected.Error()))
	}
	return added, err
}

func (s serverSymbols) list(ctx context.Context) (files []symbolize.Stored, err error) {
	err = s.Call(ctx, http.MethodGet, httpapi.SymbolsRoute, nil, &files)
	return files, err
}

func (s serverSymbols) missing(ctx context.Context) (report archive.MissingReport, err error) {
	err = s.Call(ctx, http.MethodGet, httpapi.UnnamedRoute, nil, &report)
	return report, err
}

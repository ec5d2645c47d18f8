package server

import (
	"bufio"
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"net/http"
	"strconv"
	"time"

	"github.com/klauspost/compress/zstd"

	"github.com/fleetprof/fleetprof/internal/archive"
	"github.com/fleetprof/fleetprof/internal/format/unpack"
	"github.com/fleetprof/fleetprof/internal/limit/budget"
	"github.com/fleetprof/fleetprof/internal/publish/httpapi"
	"github.com/fleetprof/fleetprof/internal/queue/bus"
	"github.com/fleetprof/fleetprof/internal/queue/uploads"
	"github.com/fleetprof/fleetprof/schemas/batch"
	"github.com/fleetprof/fleetprof/symbolize"
)

const (
	maxQuestionBytes = 1 << 20
	// maxOfferFields leaves room for commas in names.
	maxOfferFields = 32
	// waitFor bounds one request that waits for a commit. The client asks again.
	waitFor = 20 * time.Second
)

// MountAPI adds the routes that send, the agent, symbols and status use.
func (s *Server) MountAPI(b *Backend) {
	s.HandleWrite("POST "+httpapi.BatchesRoute, s.answer(b.takeBatch))
	s.HandleWrite("POST "+httpapi.MissingRoute, s.answer(b.sayMissing))
	s.HandleWrite("POST "+httpapi.SymbolsRoute, s.answer(b.takeSymbolFile))
	s.HandleWrite("POST "+httpapi.RepairRoute, s.answer(b.repairNames))
	s.HandleRead("GET "+httpapi.SymbolsRoute, s.answer(b.listSymbolFiles))
	s.HandleRead("GET "+httpapi.UnnamedRoute, s.answer(b.rankUnnamed))
	s.HandleRead("GET "+httpapi.StatusRoute, s.answer(b.sayStatus))
}

// statusError is an error with the status to answer it with. Any other error gives 503, which clients retry on.
type statusError struct {
	status int
	error
}

// answer writes a route's result as JSON, or 204 for a nil one.
func (s *Server) answer(route func(*http.Request) (any, error)) http.Handler {
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		result, err := route(r)
		switch fault, known := errors.AsType[statusError](err); {
		case errors.Is(err, budget.ErrBusy):
			w.Header().Set("Retry-After", "5")
			http.Error(w, err.Error(), http.StatusTooManyRequests)
		case errors.Is(err, budget.ErrTooLarge):
			http.Error(w, err.Error(), http.StatusRequestEntityTooLarge)
		case known:
			s.log.Warn("refused a request", "route", r.Pattern, "from", r.RemoteAddr, "error", err)
			http.Error(w, err.Error(), fault.status)
		case err != nil:
			w.Header().Set("Retry-After", "2")
			http.Error(w, err.Error(), http.StatusServiceUnavailable)
		case result == nil:
			w.WriteHeader(http.StatusNoContent)
		default:
			w.Header().Set("Content-Type", "application/json")
			_ = json.NewEncoder(w).Encode(result) // The client has gone.
		}
	})
}

func readBody(r *http.Request, limit int64) ([]byte, error) {
	data, err := budget.ReadAll(r.Context(), io.LimitReader(r.Body, limit+1))
	switch {
	case budget.Refused(err):
		return nil, err
	case err != nil:
		return nil, statusError{http.StatusRequestTimeout, fmt.Errorf("reading the body: %w", err)}
	case int64(len(data)) > limit:
		return nil, statusError{http.StatusRequestEntityTooLarge, fmt.Errorf("the body is over the limit of %d bytes", limit)}
	}
	return data, nil
}

func (b *Backend) takeBatch(r *http.Request) (any, error) {
	data, err := readBody(r, batch.MaxEncodedBytes)
	if err != nil {
		return nil, err
	}
	if err := b.sizer.charge(r.Context(), data); err != nil {
		return nil, err
	}
	switch samples, err := batch.Decode(data); {
	case errors.Is(err, batch.ErrTooLarge):
		return nil, statusError{http.StatusRequestEntityTooLarge, err}
	case errors.Is(err, batch.ErrVersion): // Not the batch's fault, so an agent keeps it.
		return nil, statusError{http.StatusBadRequest, err}
	case err != nil:
		return nil, statusError{http.StatusUnprocessableEntity, err}
	default:
		return nil, b.publishEncoded(r.Context(), samples.Producer, data)
	}
}

func (b *Backend) sayMissing(r *http.Request) (any, error) {
	data, err := readBody(r, maxQuestionBytes)
	if err != nil {
		return nil, err
	}
	if bytes.Count(data, []byte(",")) > maxOfferFields*bus.MaxOffers {
		return nil, blameFile(fmt.Errorf("%w: too many files in one question, limit %d", symbolize.ErrRejected, bus.MaxOffers))
	}
	var offers []bus.Offer
	if err := json.Unmarshal(data, &offers); err != nil {
		return nil, statusError{http.StatusBadRequest, fmt.Errorf(`the body is not like [{"build_id":"..."}]: %w`, err)}
	}
	missing, err := uploads.Missing(r.Context(), b.Store, offers)
	return bus.Answer{Missing: missing}, blameFile(err)
}

func blameFile(err error) error {
	if errors.Is(err, symbolize.ErrRejected) {
		return statusError{http.StatusUnprocessableEntity, err}
	}
	return err
}

func (b *Backend) takeSymbolFile(r *http.Request) (any, error) {
	// A client that is still sending would see a reset connection in place of the reason for a refusal.
	const drainBytes = 16 << 20
	defer io.CopyN(io.Discard, r.Body, drainBytes) //nolint:errcheck // The answer stands either way.
	sent := &countedReader{Reader: r.Body}
	var content io.Reader = sent
	switch encoding := r.Header.Get("Content-Encoding"); encoding {
	case "":
	case "zstd":
		buffered := bufio.NewReader(sent)
		head, _ := buffered.Peek(zstd.HeaderMaxSize)
		decoder, err := unpack.Zstd(r.Context(), buffered, head)
		if err != nil {
			return nil, err
		}
		defer decoder.Close()
		content = decoder
	default:
		return nil, statusError{http.StatusUnsupportedMediaType, fmt.Errorf("the encoding %.20q is not known; use zstd or none", encoding)}
	}
	query := r.URL.Query()
	offer := bus.Offer{BuildID: query.Get("build_id"), Kind: query.Get("kind"), Name: query.Get("name")}
	added, err := uploads.Store(r.Context(), b.Store, offer, func() int64 { return sent.bytes }, func(w io.Writer) error {
		size, err := io.Copy(w, io.LimitReader(content, bus.MaxFileBytes+1))
		if _, ours := errors.AsType[*fs.PathError](err); err != nil && !ours && !errors.Is(err, symbolize.ErrRejected) {
			return statusError{http.StatusBadRequest, fmt.Errorf("reading the body: %w", err)}
		}
		if size > bus.MaxFileBytes {
			return statusError{http.StatusRequestEntityTooLarge, fmt.Errorf("the file is over the limit of %d GiB", bus.MaxFileBytes>>30)}
		}
		return err
	})
	if added && offer.BuildID != "" {
		b.Symbolizer.Forget(offer.BuildID)
	}
	return httpapi.Stored{Added: added}, blameFile(err)
}

type countedReader struct {
	io.Reader
	bytes int64
}

func (c *countedReader) Read(into []byte) (int, error) {
	n, err := c.Reader.Read(into)
	c.bytes += int64(n)
	return n, err
}

func (b *Backend) listSymbolFiles(r *http.Request) (any, error) {
	files, err := symbolize.List(r.Context(), b.Store)
	return append([]symbolize.Stored{}, files...), err
}

func (b *Backend) rankUnnamed(r *http.Request) (any, error) {
	return archive.Restarting(func() (archive.MissingReport, error) {
		return archive.FindMissing(b.tallies.Watch(r.Context()), b.Store, archive.Request{})
	})
}

func (b *Backend) sayStatus(r *http.Request) (any, error) {
	ctx, cancel := context.WithTimeout(r.Context(), waitFor)
	defer cancel()
	if wait, _ := strconv.ParseBool(r.URL.Query().Get("wait")); wait {
		status, err := b.ledger.Wait(ctx, true)
		if errors.Is(err, context.DeadlineExceeded) {
			err = statusError{http.StatusGatewayTimeout, errors.New("not everything is visible yet; ask again")}
		}
		return status, err
	}
	return b.Status(ctx)
}

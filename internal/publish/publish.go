// Package publish owns the sending of batches and symbol files, to NATS or to a server.
// Package ingest exports it; it lies apart so that the agent links none of the file readers.
package publish

import (
	"cmp"
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"io"
	"math/rand/v2"
	"slices"
	"sync/atomic"
	"time"

	"github.com/nats-io/nats.go"

	"github.com/fleetprof/fleetprof/internal/publish/httpclient"
	"github.com/fleetprof/fleetprof/internal/queue/bus"
	"github.com/fleetprof/fleetprof/schemas/batch"
)

const (
	// maxPatience is well within the 7 days for which workers remember a producer.
	maxPatience = 3 * 24 * time.Hour
	// attemptTimeout bounds the wait for one acknowledgement.
	attemptTimeout = 30 * time.Second

	firstPause   = 10 * time.Millisecond
	longestPause = 2 * time.Second
)

// ErrRefused marks a batch or a file that was turned down for what it is. Others may still be taken.
var ErrRefused = errors.New("refused")

// Options say where batches go. Exactly one of NATS, Conn and Server must be set.
type Options struct {
	// NATS is a list of nats:// or tls:// URLs, separated by commas.
	NATS string
	// Credentials names a NATS .creds file.
	Credentials string
	// Conn is an open NATS connection, which the publisher does not close.
	Conn *nats.Conn

	// Server is the URL of 'fleetprof serve', and Token its write token.
	Server string
	Token  string

	// TLS, if set, secures either kind of connection.
	TLS *tls.Config

	// Patience is how long one call tries before it gives up. The default, and the most, is 3 days.
	Patience time.Duration
	// FirstPatience, if set, takes its place until the other side has answered once, so that a wrong address shows soon.
	FirstPatience time.Duration
	// Waiting, if set, is told why a call has begun to wait.
	Waiting func(reason error)
}

// Publisher sends batches and the files that they need. It connects on first use, and waits out
// outages and a full queue. It is safe for concurrent use, but a producer must wait for each batch before its next.
type Publisher struct {
	options Options
	route   route
	reached atomic.Bool
}

// route is one way to the workers. Each call is one attempt; its error is a [transientError] if another may succeed.
type route interface {
	publish(ctx context.Context, producer, data []byte) error
	missing(ctx context.Context, offers []bus.Offer) (bus.Answer, error)
	// upload makes its attempts through retry, so that it need not start over.
	upload(ctx context.Context, buildID string, files []SymbolFile, maxBytes int64, retry func(attempt func() error) error) error
	close()
}

// transientError marks a failure that another attempt may not meet.
type transientError struct {
	error
	// answered says that the other side is there, but busy.
	answered bool
}

func (e transientError) Unwrap() error { return e.error }

// New checks the options. It does not connect yet.
func New(options Options) (*Publisher, error) {
	p := &Publisher{options: options}
	p.options.Patience = min(cmp.Or(options.Patience, maxPatience), maxPatience)
	switch overNATS := options.NATS != "" || options.Conn != nil; {
	case overNATS == (options.Server != ""), options.NATS != "" && options.Conn != nil:
		return nil, errors.New("give either a NATS or a server to publish to")
	case overNATS:
		p.route = &natsRoute{options: options, conn: options.Conn}
	default:
		server, err := httpclient.New(options.Server, options.Token, options.TLS)
		if err != nil {
			return nil, err
		}
		p.route = httpRoute{server}
	}
	return p, nil
}

// Close ends the connections that the publisher made.
func (p *Publisher) Close() { p.route.close() }

// Publish returns nil once NATS has the batch. After an error it may have it or not; sending it again is safe.
func (p *Publisher) Publish(ctx context.Context, b *batch.Batch) error {
	data, err := batch.Encode(b)
	if err != nil {
		return fmt.Errorf("%w: %w", ErrRefused, err)
	}
	return p.PublishEncoded(ctx, b.Producer, data)
}

// PublishEncoded is Publish for what [batch.Encode] returned, such as a batch from a spool.
func (p *Publisher) PublishEncoded(ctx context.Context, producer, data []byte) error {
	if len(producer) != batch.ProducerBytes {
		return fmt.Errorf("%w: the producer's identity has %d bytes, want %d", ErrRefused, len(producer), batch.ProducerBytes)
	}
	return p.retry(ctx, func() error { return p.route.publish(ctx, producer, data) })
}

// SymbolFile is a binary or a debug file that a host can upload. Only BuildID and Open are required.
type SymbolFile struct {
	BuildID string
	// Name is for people.
	Name string
	// Open returns the content. It may be called several times.
	Open func() (io.ReadCloser, error)

	// These are the fields of symbolize.Source. They let a better file join one that is stored.
	// Without a Hash the file is uploaded only if the store has no binary of its build ID.
	Kind    string
	Content uint8
	Detail  uint64
	Hash    string
}

func (f SymbolFile) offer() bus.Offer {
	return bus.Offer{BuildID: f.BuildID, Kind: f.Kind, Name: f.Name, Content: f.Content, Detail: f.Detail, Hash: f.Hash}
}

// Upload sends those of a build ID's files that the store lacks, the binary first, and returns how many.
// If it sent any, set [batch.Binary.Uploading] in the batches that follow, so that they wait until the files are stored.
func (p *Publisher) Upload(ctx context.Context, buildID string, files ...SymbolFile) (sent int, err error) {
	for part := range slices.Chunk(files, bus.MaxOffers) {
		missing, maxBytes, err := Missing(ctx, p, part)
		if err != nil {
			return sent, err
		}
		if len(missing) == 0 {
			continue
		}
		if err := p.route.upload(ctx, buildID, missing, maxBytes, func(attempt func() error) error { return p.retry(ctx, attempt) }); err != nil {
			return sent, err
		}
		sent += len(missing)
	}
	return sent, nil
}

// Missing returns those of at most [bus.MaxOffers] files that the store lacks, and the size of the inbox if it has one.
// It is no method, since package ingest would export that.
func Missing(ctx context.Context, p *Publisher, files []SymbolFile) (missing []SymbolFile, maxBytes int64, err error) {
	offers := make([]bus.Offer, len(files))
	for i, file := range files {
		offers[i] = file.offer()
	}
	var answer bus.Answer
	if err := p.retry(ctx, func() (err error) { answer, err = p.route.missing(ctx, offers); return err }); err != nil {
		return nil, 0, err
	}
	for i, file := range files {
		if i >= len(answer.Missing) || answer.Missing[i] {
			missing = append(missing, file)
		}
	}
	return missing, answer.MaxBytes, nil
}

func (p *Publisher) retry(ctx context.Context, attempt func() error) error {
	const tellAfter = time.Second
	started, told := time.Now(), false
	for pause := firstPause; ; pause = min(pause*3/2, longestPause) {
		err := attempt()
		failure, transient := errors.AsType[transientError](err)
		if err == nil || failure.answered {
			p.reached.Store(true)
		}
		if err != nil && ctx.Err() != nil {
			return context.Cause(ctx)
		}
		if !transient {
			return err
		}
		patience := p.options.Patience
		if !p.reached.Load() {
			patience = cmp.Or(p.options.FirstPatience, patience)
		}
		if time.Since(started) >= patience {
			return fmt.Errorf("gave up after %s: %w", patience, err)
		}
		if !told && p.options.Waiting != nil && time.Since(started) >= tellAfter {
			told = true
			p.options.Waiting(err)
		}
		select {
		case <-time.After(pause/2 + rand.N(pause)): // A fleet must not return all at once.
		case <-ctx.Done():
			return context.Cause(ctx)
		}
	}
}

// open marks a file that cannot be read as its own fault.
func (f SymbolFile) open() (io.ReadCloser, error) {
	content, err := f.Open()
	if err != nil {
		return nil, fmt.Errorf("%w: %w", ErrRefused, err)
	}
	return content, nil
}

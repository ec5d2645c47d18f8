package ingest

import "github.com/fleetprof/fleetprof/internal/publish"

// Publisher sends batches (Publish, PublishEncoded) and the files that they need (Upload) until Close.
// It connects on first use, and waits out outages and a full queue. It is safe for
// concurrent use, but a producer must wait for each batch before its next.
type Publisher = publish.Publisher

// PublisherOptions say where batches go. Set exactly one of NATS (URLs, with Credentials
// if need be), Conn (an open NATS connection) and Server (the URL of 'fleetprof serve', with Token).
// TLS secures the connection, Patience and FirstPatience bound the retries, and Waiting is told of them.
type PublisherOptions = publish.Options

// SymbolFile is a binary or a debug file that a host can upload. Only BuildID and Open are required.
type SymbolFile = publish.SymbolFile

// ErrRefused marks a batch or a file that was refused for its content, so a retry cannot help. Others may still be accepted.
var ErrRefused = publish.ErrRefused

// NewPublisher checks the options. It does not connect yet.
func NewPublisher(options PublisherOptions) (*Publisher, error) { return publish.New(options) }

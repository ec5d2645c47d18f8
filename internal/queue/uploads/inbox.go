package uploads

import (
	"context"
	"crypto/sha256"
	"encoding/hex"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"log/slog"
	"time"

	"github.com/klauspost/compress/zstd"
	"github.com/nats-io/nats.go"
	"github.com/nats-io/nats.go/jetstream"

	"github.com/fleetprof/fleetprof/internal/queue/bus"
	"github.com/fleetprof/fleetprof/internal/queue/ledger"
	"github.com/fleetprof/fleetprof/internal/store"
	"github.com/fleetprof/fleetprof/symbolize"
)

const (
	workers = "workers"
	// keepFor frees the chunks of uploads that were never finished.
	keepFor = 24 * time.Hour
	// An upload goes to another worker once this one has been silent for ackWait.
	ackWait = 10 * time.Second
	// maxDeliveries keeps a file that kills workers from killing all of them for ever.
	maxDeliveries = 20
)

// Inbox is the stream through which hosts that reach only NATS upload files.
type Inbox struct {
	ledger *ledger.Ledger
	bucket store.Bucket
	config jetstream.StreamConfig
	stream jetstream.Stream
	log    *slog.Logger
}

// OpenInbox creates the stream if it is missing.
func OpenInbox(ctx context.Context, queueLedger *ledger.Ledger, bucket store.Bucket, maxBytes int64, log *slog.Logger) (*Inbox, error) {
	config := queueLedger.StreamConfig("FLEETPROF_INBOX", bus.Inbox+">")
	config.MaxBytes, config.MaxAge, config.MaxMsgsPerSubject, config.Discard = maxBytes, keepFor, 1, jetstream.DiscardNew
	stream, err := queueLedger.EnsureStream(ctx, config)
	if err != nil {
		return nil, err
	}
	return &Inbox{queueLedger, bucket, stream.CachedInfo().Config, stream, log}, nil
}

// Pending reports whether files of a build ID have been uploaded but not yet stored.
func (in *Inbox) Pending(ctx context.Context, buildID string) (bool, error) {
	_, err := in.stream.GetLastMsgForSubject(ctx, bus.UploadSubject(buildID, "*"))
	if errors.Is(err, jetstream.ErrMsgNotFound) || errors.Is(err, jetstream.ErrStreamNotFound) {
		return false, nil
	}
	return err == nil, err
}

// Drain answers hosts and stores their uploads until ctx ends, beside any other workers.
func (in *Inbox) Drain(ctx context.Context) {
	questions, err := in.ledger.JetStream().Conn().QueueSubscribe(bus.Missing, workers, func(question *nats.Msg) { in.answer(ctx, question) })
	if err != nil {
		in.log.Error("cannot answer hosts", "error", err)
		return
	}
	defer questions.Unsubscribe() //nolint:errcheck // A closed connection has no subscriptions.
	for failing := false; ; failing = true {
		err := in.consume(ctx)
		if ctx.Err() != nil {
			return
		}
		if !failing {
			in.log.Warn("cannot read uploads; trying on", "error", err)
		}
		select {
		case <-time.After(time.Second):
		case <-ctx.Done():
		}
	}
}

// answer stays silent if it cannot tell. The host then uploads, which is never wrong.
func (in *Inbox) answer(ctx context.Context, question *nats.Msg) {
	var offers []bus.Offer
	if json.Unmarshal(question.Data, &offers) != nil {
		return
	}
	if missing, err := Missing(ctx, in.bucket, offers); err == nil {
		reply, _ := json.Marshal(bus.Answer{Missing: missing, MaxBytes: in.config.MaxBytes})
		_ = question.Respond(reply)
	}
}

func (in *Inbox) consume(ctx context.Context) error {
	if _, err := in.ledger.JetStream().Stream(ctx, in.config.Name); errors.Is(err, jetstream.ErrStreamNotFound) && in.ledger.Repair(ctx) == nil {
		if _, err := in.ledger.EnsureStream(ctx, in.config); err != nil {
			return err
		}
	}
	consumer, err := in.stream.CreateOrUpdateConsumer(ctx, jetstream.ConsumerConfig{
		Durable: workers, FilterSubject: bus.UploadSubject("*", "*"), AckWait: ackWait,
	})
	for err == nil {
		waiting, cancel := context.WithTimeout(ctx, ackWait)
		message, cause := consumer.Next(jetstream.FetchContext(waiting))
		cancel()
		timedOut := errors.Is(cause, nats.ErrTimeout) || errors.Is(cause, context.DeadlineExceeded)
		if cause == nil {
			err = in.receive(ctx, message)
		} else if ctx.Err() != nil || !timedOut {
			err = cause
		}
	}
	return err
}

// receive stores the files of one upload, waiting out any outage, and then removes it from the inbox.
func (in *Inbox) receive(ctx context.Context, message jetstream.Msg) error {
	metadata, err := message.Metadata()
	if err != nil {
		return err
	}
	ctx, finished := context.WithCancel(ctx)
	defer finished()
	go extendAckDeadline(ctx, message)

	var upload bus.Upload
	if err := json.Unmarshal(message.Data(), &upload); err != nil || upload.Version != bus.UploadVersion || len(upload.Files) > bus.MaxOffers {
		in.log.Warn("dropped a message in the inbox that is no upload of a known version", "subject", message.Subject())
		upload.Files = nil
	}
	for _, file := range upload.Files {
		if hash, err := hex.DecodeString(file.SHA256); err != nil || len(hash) != sha256.Size {
			in.log.Warn("dropped an upload with no sound SHA-256", "name", file.Name)
			continue
		}
		if metadata.NumDelivered > maxDeliveries {
			in.log.Warn("dropped an upload that no worker could finish", "name", file.Name, "build_id", file.BuildID)
		} else if err := in.storeWithRetries(ctx, file); err != nil {
			return err
		}
		if err := in.stream.Purge(ctx, jetstream.WithPurgeSubject(bus.ChunkSubjects(file.SHA256)), jetstream.WithPurgeSequence(metadata.Sequence.Stream)); err != nil {
			return err
		}
	}
	if err := in.stream.Purge(ctx, jetstream.WithPurgeSubject(message.Subject()), jetstream.WithPurgeSequence(metadata.Sequence.Stream+1)); err != nil {
		return err
	}
	return message.Ack()
}

func extendAckDeadline(ctx context.Context, message jetstream.Msg) {
	for {
		select {
		case <-time.After(ackWait / 4):
			_ = message.InProgress() // At worst a second worker stores the same files.
		case <-ctx.Done():
			return
		}
	}
}

func (in *Inbox) storeWithRetries(ctx context.Context, file bus.UploadedFile) error {
	log := in.log.With("name", file.Name, "build_id", file.BuildID)
	for {
		added, err := in.store(ctx, file)
		switch {
		case added:
			log.Info("stored a symbol file", "bytes", file.Size)
			return nil
		case err == nil:
			return nil
		case errors.Is(err, symbolize.ErrRejected):
			log.Warn("dropped an upload", "error", err)
			return nil
		}
		log.Warn("cannot store an upload yet", "error", err)
		select {
		case <-time.After(3 * time.Second):
		case <-ctx.Done():
			return err
		}
	}
}

func (in *Inbox) store(ctx context.Context, file bus.UploadedFile) (added bool, err error) {
	if missing, err := Missing(ctx, in.bucket, []bus.Offer{file.Offer}); err != nil || !missing[0] {
		return false, err
	}
	if file.Size > bus.MaxFileBytes {
		return false, fmt.Errorf("%w: it has %d bytes, limit %d", symbolize.ErrRejected, file.Size, int64(bus.MaxFileBytes))
	}
	var received int64
	return Store(ctx, in.bucket, file.Offer, func() int64 { return received }, func(w io.Writer) error { return in.assemble(ctx, file, w, &received) })
}

// assemble writes a file's chunks, and checks them against its hash.
func (in *Inbox) assemble(ctx context.Context, file bus.UploadedFile, w io.Writer, received *int64) error {
	decoder, err := zstd.NewReader(nil, zstd.WithDecoderConcurrency(1), zstd.WithDecoderMaxMemory(2*bus.ChunkBytes))
	if err != nil {
		return err
	}
	defer decoder.Close()
	hash := sha256.New()
	var chunk []byte
	for index := int64(0); index*bus.ChunkBytes < file.Size; index++ {
		message, err := in.stream.GetLastMsgForSubject(ctx, bus.ChunkSubject(file.SHA256, index))
		if errors.Is(err, jetstream.ErrMsgNotFound) {
			return fmt.Errorf("%w: chunk %d is missing", symbolize.ErrRejected, index)
		}
		if err != nil {
			return err
		}
		*received += int64(len(message.Data))
		if chunk, err = decoder.DecodeAll(message.Data, chunk[:0]); err != nil {
			return fmt.Errorf("%w: chunk %d: %w", symbolize.ErrRejected, index, err)
		}
		if _, err := io.MultiWriter(w, hash).Write(chunk); err != nil {
			return err
		}
	}
	if hex.EncodeToString(hash.Sum(nil)) != file.SHA256 {
		return fmt.Errorf("%w: its content does not have the SHA-256 that was stated", symbolize.ErrRejected)
	}
	return nil
}

package publish

import (
	"context"
	"crypto/sha256"
	"encoding/hex"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"sync"
	"time"

	"github.com/klauspost/compress/zstd"
	"github.com/nats-io/nats.go"

	"github.com/fleetprof/fleetprof/internal/queue/bus"
)

// answerTimeout is how long a reply is awaited at first. A reply that is lost with a server costs no more than this.
const answerTimeout = 3 * time.Second

// natsRoute publishes straight to the streams.
type natsRoute struct {
	options Options

	mutex sync.Mutex
	conn  *nats.Conn
	// timeouts counts those in a row. Each lengthens the next wait, for slow links.
	timeouts int
}

func (r *natsRoute) connect() (*nats.Conn, time.Duration, error) {
	r.mutex.Lock()
	defer r.mutex.Unlock()
	var err error
	if r.conn == nil {
		if r.conn, err = bus.Connect(r.options.NATS, r.options.Credentials, r.options.TLS); err != nil && bus.Unreachable(err) {
			err = transientError{error: err}
		}
	}
	return r.conn, min(answerTimeout<<min(r.timeouts, 8), 2*attemptTimeout), err
}

func (r *natsRoute) close() {
	r.mutex.Lock()
	defer r.mutex.Unlock()
	if r.conn != nil && r.options.Conn == nil {
		r.conn.Close()
	}
}

func (r *natsRoute) publish(ctx context.Context, producer, data []byte) error {
	return r.put(ctx, bus.BatchSubject(producer), data)
}

// put sends no message ID. A resend is dropped by its ordinals, and a purge would defeat the ID anyway.
func (r *natsRoute) put(ctx context.Context, subject string, data []byte) error {
	conn, wait, err := r.connect()
	if err != nil {
		return err
	}
	ctx, cancel := context.WithTimeout(ctx, wait)
	defer cancel()
	err = acknowledged(conn.RequestWithContext(ctx, subject, data))
	r.mutex.Lock()
	if errors.Is(err, context.DeadlineExceeded) {
		r.timeouts++
	} else {
		r.timeouts = 0
	}
	r.mutex.Unlock()
	return classifyNATS(conn, subject, err)
}

// streamError is a stream's reason for not storing a message.
type streamError struct {
	Description string `json:"description"`
}

func (e *streamError) Error() string { return e.Description }

// acknowledged reads a stream's reply to a message. Package jetstream would put the agent over its size for this alone.
func acknowledged(reply *nats.Msg, err error) error {
	if err != nil {
		return err
	}
	var ack struct {
		Stream string       `json:"stream"`
		Error  *streamError `json:"error"`
	}
	if err := json.Unmarshal(reply.Data, &ack); err == nil && ack.Error != nil {
		return ack.Error
	} else if err != nil || ack.Stream == "" {
		return errors.New("the reply is not a stream's")
	}
	return nil
}

func classifyNATS(conn *nats.Conn, subject string, err error) error {
	refusal, answered := errors.AsType[*streamError](err)
	switch {
	case err == nil:
		return nil
	case errors.Is(err, nats.ErrMaxPayload):
		return fmt.Errorf("NATS takes messages of only %d bytes; raise its max_payload to 1MB", conn.MaxPayload())
	case errors.Is(err, nats.ErrConnectionClosed):
		return err
	case answered:
		return transientError{fmt.Errorf("the queue is full or out of order: %s", refusal.Description), true}
	case errors.Is(conn.LastError(), nats.ErrPermissionViolation):
		return fmt.Errorf("this NATS user may not publish to %s: %w", subject, conn.LastError())
	case errors.Is(err, nats.ErrNoResponders):
		return transientError{error: errors.New("NATS has no stream to take the data; the first 'fleetprof worker' creates them")}
	case !conn.IsConnected():
		return transientError{error: errors.New("the connection to NATS is down")}
	}
	return transientError{error: fmt.Errorf("NATS did not acknowledge: %w", err)}
}

// missing takes all to be missing if no worker answers, so that sending needs none.
func (r *natsRoute) missing(ctx context.Context, offers []bus.Offer) (answer bus.Answer, err error) {
	conn, wait, err := r.connect()
	if err != nil {
		return answer, err
	}
	question, err := json.Marshal(offers)
	if err != nil {
		return answer, err
	}
	ctx, cancel := context.WithTimeout(ctx, wait)
	defer cancel()
	reply, err := conn.RequestWithContext(ctx, bus.Missing, question)
	if err == nil && json.Unmarshal(reply.Data, &answer) == nil {
		return answer, nil
	}
	return bus.Answer{}, nil
}

func (r *natsRoute) upload(ctx context.Context, buildID string, files []SymbolFile, maxBytes int64, retry func(func() error) error) error {
	put := func(subject string, data []byte) error {
		return retry(func() error { return r.put(ctx, subject, data) })
	}
	upload := bus.Upload{Version: bus.UploadVersion}
	var sent int64
	var refusal error
	for _, file := range files {
		described, err := describeUpload(file)
		if err == nil {
			upload.Files = append(upload.Files, described)
			err = sendChunks(file, func(index int64, chunk []byte) error {
				if sent += int64(len(chunk)); maxBytes > 0 && sent > maxBytes/2 {
					return fmt.Errorf("%w: %s would fill over half of the inbox in NATS; use 'fleetprof symbols add'", ErrRefused, file.Name)
				}
				return put(bus.ChunkSubject(described.SHA256, index), chunk)
			})
		}
		if errors.Is(err, ErrRefused) {
			refusal = err // The list still goes out, so that a worker frees the chunks.
			break
		} else if err != nil {
			return err
		}
	}
	list, err := json.Marshal(upload)
	if err != nil {
		return err
	}
	tag := sha256.Sum256(list)
	return errors.Join(put(bus.UploadSubject(buildID, hex.EncodeToString(tag[:8])), list), refusal)
}

func describeUpload(file SymbolFile) (bus.UploadedFile, error) {
	content, err := file.open()
	if err != nil {
		return bus.UploadedFile{}, err
	}
	defer content.Close()
	hash := sha256.New()
	size, err := io.Copy(hash, content)
	if err != nil {
		err = fmt.Errorf("%w: %w", ErrRefused, err)
	}
	return bus.UploadedFile{Offer: file.offer(), Size: size, SHA256: hex.EncodeToString(hash.Sum(nil))}, err
}

func sendChunks(file SymbolFile, send func(index int64, chunk []byte) error) error {
	content, err := file.open()
	if err != nil {
		return err
	}
	defer content.Close()
	encoder, err := zstd.NewWriter(nil, zstd.WithEncoderLevel(zstd.SpeedFastest), zstd.WithEncoderConcurrency(1), zstd.WithWindowSize(bus.ChunkBytes))
	if err != nil {
		return err
	}
	plain := make([]byte, bus.ChunkBytes)
	var chunk []byte
	for index := int64(0); ; index++ {
		n, err := io.ReadFull(content, plain)
		if errors.Is(err, io.EOF) {
			return nil
		}
		if err != nil && !errors.Is(err, io.ErrUnexpectedEOF) {
			return fmt.Errorf("%w: %w", ErrRefused, err)
		}
		chunk = encoder.EncodeAll(plain[:n], chunk[:0])
		if err := send(index, chunk); err != nil {
			return err
		}
	}
}

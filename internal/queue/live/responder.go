package live

import (
	"bufio"
	"context"
	"encoding/json"
	"errors"
	"io"
	"log/slog"
	"slices"
	"strconv"
	"sync"
	"time"

	"github.com/nats-io/nats.go"

	"github.com/fleetprof/fleetprof/aggregate"
	"github.com/fleetprof/fleetprof/internal/archive"
	"github.com/fleetprof/fleetprof/internal/queue/bus"
	"github.com/fleetprof/fleetprof/internal/queue/ledger"
	"github.com/fleetprof/fleetprof/internal/table/columns"
	"github.com/fleetprof/fleetprof/schemas/tables"
	"github.com/fleetprof/fleetprof/sinks"
)

// trustFor is how long a worker takes it that no other has committed on its shard. It is well below any lease.
const trustFor = 250 * time.Millisecond

// Responder answers servers for one shard of a worker. It makes one snapshot at a time.
type Responder struct {
	ledger        *ledger.Ledger
	conn          *nats.Conn
	shard         int
	subject       string
	log           *slog.Logger
	subscriptions []*nats.Subscription
	// checked is when the shard's head last agreed. Only onState uses it.
	checked time.Time

	mutex sync.Mutex
	// shown is what servers see, and latest what the worker counts into. They differ while a retry catches up.
	shown, latest *attempt
}

// attempt is a try at a commit, with its rows.
type attempt struct {
	commit uint64
	id     string
	tally  *aggregate.Tally
}

// Respond starts to answer for a shard. Close the result.
func Respond(l *ledger.Ledger, shard int, log *slog.Logger) (*Responder, error) {
	r := &Responder{ledger: l, conn: l.JetStream().Conn(), shard: shard, log: log}
	r.subject = r.conn.NewInbox()
	for subject, handler := range map[string]nats.MsgHandler{bus.Tally + strconv.Itoa(shard): r.onState, r.subject: r.onSelection} {
		subscription, err := r.conn.Subscribe(subject, handler)
		if err != nil {
			r.Close()
			return nil, err
		}
		r.subscriptions = append(r.subscriptions, subscription)
	}
	return r, nil
}

// Close stops answering.
func (r *Responder) Close() {
	for _, subscription := range r.subscriptions {
		_ = subscription.Unsubscribe() // A closed connection has no subscriptions.
	}
}

// Begin says that a commit has begun, so that the files of all earlier ones are in place.
// A failed attempt at the same commit stays visible until this one has counted as much.
func (r *Responder) Begin(commit *ledger.Commit, tally *aggregate.Tally) {
	r.current() // The attempt that ends here may have got further than the one before it.
	r.mutex.Lock()
	defer r.mutex.Unlock()
	r.latest = &attempt{commit.Number, commit.Attempt, tally}
	if r.shown == nil || r.shown.commit != commit.Number {
		r.shown = r.latest
	}
}

// Finishing says that the latest attempt may win at any moment. Its rows stay visible until the next commit begins.
func (r *Responder) Finishing() {
	r.mutex.Lock()
	defer r.mutex.Unlock()
	r.shown = r.latest
}

// current is nil before the first commit has begun.
func (r *Responder) current() *attempt {
	r.mutex.Lock()
	defer r.mutex.Unlock()
	if r.shown != r.latest && r.latest.tally.Progress().Generation >= r.shown.tally.Progress().Generation {
		r.shown = r.latest
	}
	return r.shown
}

func (r *Responder) onState(message *nats.Msg) {
	shown := r.current()
	if shown != nil && r.overtaken(shown) && shown == r.current() {
		return // The worker that has the shard now answers too, and the server takes the first answer.
	}
	if shown = r.current(); shown == nil {
		shown = &attempt{tally: aggregate.NewTally()}
	}
	_ = message.Respond(r.describe(shown, shown.tally.Progress())) // The server reports the silence.
}

// overtaken is false if NATS cannot tell in time. An answer that is out of date is safe, only less fresh.
func (r *Responder) overtaken(shown *attempt) bool {
	if r.ledger.Embedded() || time.Since(r.checked) < trustFor {
		return false
	}
	ctx, cancel := context.WithTimeout(context.Background(), trustFor)
	defer cancel()
	if overtaken, err := r.ledger.Overtaken(ctx, r.shard, shown.commit, shown.id); err == nil && overtaken {
		return true
	}
	r.checked = time.Now()
	return false
}

func (r *Responder) describe(of *attempt, progress aggregate.Progress) []byte {
	text, _ := json.Marshal(state{version, of.commit, of.id, progress.Generation, progress.First, progress.Last, r.subject}) // Rows lie in years that JSON can spell.
	return text
}

func (r *Responder) onSelection(message *nats.Msg) {
	// A server that has given up leaves no one to acknowledge, which ends the transfer.
	if err := r.send(message); err != nil && !errors.Is(err, nats.ErrNoResponders) {
		r.log.Warn("cannot send a server the uncommitted rows", "error", err)
	}
}

func (r *Responder) send(message *nats.Msg) error {
	var wanted selection
	if err := json.Unmarshal(message.Data, &wanted); err != nil {
		return err
	}
	filter, err := wanted.filter()
	shown := r.current()
	if err != nil || shown == nil {
		return err
	}
	snapshot := shown.tally.Snapshot(filter)
	for _, date := range snapshot.Dates() {
		chunks := bufio.NewWriterSize(chunkWriter{r.conn, message.Reply, date}, chunkBytes)
		if err := writeRows(chunks, snapshot, date, wanted.Detail); err != nil {
			return err
		}
		if err := chunks.Flush(); err != nil {
			return err
		}
	}
	return message.Respond(r.describe(shown, snapshot.Progress()))
}

func writeRows(w io.Writer, snapshot *aggregate.Tally, date time.Time, detail archive.Detail) error {
	if detail == archive.WholeRows {
		return sinks.WriteSamples(w, snapshot.Samples(date))
	}
	leftOut := []string{"stack", "system_names", "files", "lines", "start_lines", "inlined", "binaries", "build_ids", "addresses", "file_offsets"}
	if detail == archive.TotalsOnly {
		leftOut = append(leftOut, "stack_id", "folded", "frame_kinds", "leaf", "unwind", "unwind_binary")
	}
	var names []string
	for _, field := range tables.Samples().Fields() {
		if !slices.Contains(leftOut, field.Name) {
			names = append(names, field.Name)
		}
	}
	file, err := sinks.NewParquet(w, columns.Project(tables.Samples(), names...))
	if err != nil {
		return err
	}
	return columns.WriteAll(file, snapshot.Samples(date, names...), nil)
}

// chunkWriter sends one date's file. It waits for each chunk to be taken, since NATS drops what a slow reader leaves.
type chunkWriter struct {
	conn    *nats.Conn
	subject string
	date    time.Time
}

func (w chunkWriter) Write(data []byte) (written int, _ error) {
	for chunk := range slices.Chunk(data, chunkBytes) {
		message := &nats.Msg{Subject: w.subject, Header: nats.Header{dateHeader: {w.date.Format(time.DateOnly)}}, Data: chunk}
		if _, err := w.conn.RequestMsg(message, chunkWithin); err != nil {
			return written, err
		}
		written += len(chunk)
	}
	return written, nil
}

package live

import (
	"context"
	"encoding/json"
	"fmt"
	"slices"
	"strconv"
	"sync"
	"time"

	"github.com/nats-io/nats.go"

	"github.com/fleetprof/fleetprof/internal/archive"
	"github.com/fleetprof/fleetprof/internal/queue/bus"
	"github.com/fleetprof/fleetprof/internal/queue/ledger"
)

const (
	// keptBytes and keptSnapshots bound what a server keeps of one fleet's rows between queries.
	keptBytes, keptSnapshots = 64 << 20, 1024
	// keptFor is how long kept rows stand in for those of a worker that has gone, while the next one counts them again.
	keptFor = time.Minute
	// A snapshot of more than cheapBytes serves for a time that follows its size, even if the
	// tally changes. Polling then takes a small share of a worker, however much that holds.
	cheapBytes                = 32 << 10
	reusePerByte, reuseAtMost = 8 * time.Microsecond, 8 * time.Second
	// maxSnapshotBytes bounds the rows that one read takes from all shards together.
	maxSnapshotBytes = 256 << 20
)

// Client reads the tallies of a fleet's workers. It is safe for concurrent use.
type Client struct {
	ledger *ledger.Ledger
	conn   *nats.Conn
	// transfers holds a token for each shard whose rows are on their way, so that queries which come together share them.
	transfers []chan struct{}

	mutex sync.Mutex
	// kept has the snapshot that was used longest ago first.
	kept []*snapshot
	// heard is the latest answer of each shard that told of rows.
	heard []answer
}

type answer struct {
	state
	at time.Time
}

// snapshot is a shard's rows at one moment. It never changes.
type snapshot struct {
	shard int
	selection
	answer
	files []archive.Uncommitted
	bytes int
}

// NewClient returns a client for the shards of a ledger.
func NewClient(l *ledger.Ledger) *Client {
	c := &Client{ledger: l, conn: l.JetStream().Conn(), heard: make([]answer, l.Shards())}
	for range l.Shards() {
		c.transfers = append(c.transfers, make(chan struct{}, 1))
	}
	return c
}

func (c *Client) askState(ctx context.Context, shard int) (now state, err error) {
	ctx, cancel := context.WithTimeout(ctx, stateWithin)
	defer cancel()
	reply, err := c.conn.RequestWithContext(ctx, bus.Tally+strconv.Itoa(shard), nil)
	if err != nil {
		return now, err
	}
	if now, err = parseState(reply.Data); err == nil && now.Generation > 0 {
		c.mutex.Lock()
		defer c.mutex.Unlock()
		c.heard[shard] = answer{now, time.Now()}
	}
	return now, err
}

func parseState(text []byte) (s state, _ error) {
	if err := json.Unmarshal(text, &s); err != nil || s.Version == version {
		return s, err
	}
	return state{}, fmt.Errorf("it answers in version %d, and this release reads %d", s.Version, version)
}

// lastKnown returns the kept rows for a request, if their worker was heard lately. It may return nil.
func (c *Client) lastKnown(shard int, request archive.Request) *snapshot {
	c.mutex.Lock()
	heard := c.heard[shard]
	c.mutex.Unlock()
	if wanted, found := selectionFor(request, heard.state); found && time.Since(heard.at) < keptFor {
		return c.find(shard, wanted)
	}
	return nil
}

// rows returns a snapshot that stands for a state, from those kept if it can.
func (c *Client) rows(ctx context.Context, shard int, now state, wanted selection) (*snapshot, error) {
	if kept := c.find(shard, wanted); kept.standsFor(now) {
		return kept, nil
	}
	select {
	case c.transfers[shard] <- struct{}{}:
		defer func() { <-c.transfers[shard] }()
	case <-ctx.Done():
		return nil, context.Cause(ctx)
	}
	if kept := c.find(shard, wanted); kept.standsFor(now) {
		return kept, nil
	}
	fetched, err := c.fetch(ctx, shard, now.Subject, wanted)
	if err == nil {
		c.keep(fetched)
	}
	return fetched, err
}

func (s *snapshot) standsFor(now state) bool {
	switch {
	case s == nil || s.Commit != now.Commit:
		return false
	case s.Attempt != now.Attempt: // The same batches are being counted again.
		return s.Generation > now.Generation
	default:
		return s.Generation >= now.Generation || time.Since(s.at) < min(time.Duration(s.bytes-cheapBytes)*reusePerByte, reuseAtMost)
	}
}

func (c *Client) fetch(ctx context.Context, shard int, subject string, wanted selection) (*snapshot, error) {
	inbox, err := c.conn.SubscribeSync(c.conn.NewInbox())
	if err != nil {
		return nil, err
	}
	defer inbox.Unsubscribe() //nolint:errcheck // A closed connection has no subscriptions.
	question, err := json.Marshal(wanted)
	if err != nil {
		return nil, err
	}
	if err := c.conn.PublishRequest(subject, inbox.Subject, question); err != nil {
		return nil, err
	}
	s := &snapshot{shard: shard, selection: wanted}
	for {
		waiting, cancel := context.WithTimeout(ctx, chunkWithin)
		message, err := inbox.NextMsgWithContext(waiting)
		if cancel(); err != nil {
			return nil, err
		}
		if message.Header.Get(dateHeader) == "" {
			return s, s.finish(message.Data, question)
		}
		if err := s.addChunk(message, maxSnapshotBytes/c.ledger.Shards()); err != nil {
			return nil, err
		}
		if err := message.Respond(nil); err != nil {
			return nil, err
		}
	}
}

func (s *snapshot) addChunk(message *nats.Msg, maxBytes int) error {
	date, err := time.Parse(time.DateOnly, message.Header.Get(dateHeader))
	if err != nil {
		return err
	}
	if s.bytes += len(message.Data); s.bytes > maxBytes {
		return fmt.Errorf("they take more than %d MiB", maxBytes>>20)
	}
	if len(s.files) == 0 || !s.files[len(s.files)-1].Date.Equal(date) {
		s.files = append(s.files, archive.Uncommitted{Shard: s.shard, Date: date})
	}
	file := &s.files[len(s.files)-1]
	file.Parquet = append(file.Parquet, message.Data...)
	return nil
}

// finish takes the last message. The tally may have moved on since its state was asked for, even to the next commit.
func (s *snapshot) finish(text, question []byte) (err error) {
	s.state, err = parseState(text)
	s.at = time.Now()
	for i := range s.files {
		file := &s.files[i]
		file.Commit, file.Attempt, file.Tag = s.Commit, s.Attempt, fmt.Sprintf("generation %d of %s", s.Generation, question)
	}
	return err
}

// find may return nil.
func (c *Client) find(shard int, wanted selection) *snapshot {
	c.mutex.Lock()
	defer c.mutex.Unlock()
	i := slices.IndexFunc(c.kept, func(s *snapshot) bool { return s.shard == shard && s.selection == wanted })
	if i < 0 {
		return nil
	}
	found := c.kept[i]
	c.kept = append(slices.Delete(c.kept, i, i+1), found)
	return found
}

func (c *Client) keep(fetched *snapshot) {
	c.mutex.Lock()
	defer c.mutex.Unlock()
	c.kept = append(slices.DeleteFunc(c.kept, func(s *snapshot) bool {
		return s.shard == fetched.shard && (s.selection == fetched.selection || s.Commit != fetched.Commit)
	}), fetched)
	bytes := 0
	for i, s := range slices.Backward(c.kept) {
		if bytes += s.bytes; bytes > keptBytes || len(c.kept)-i > keptSnapshots {
			c.kept = slices.Delete(c.kept, 0, i+1)
			return
		}
	}
}

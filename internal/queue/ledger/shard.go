package ledger

import (
	"context"
	"errors"
	"fmt"
	"path"
	"slices"
	"strconv"
	"strings"

	"github.com/nats-io/nats.go/jetstream"

	"github.com/fleetprof/fleetprof/internal/queue/bus"
	"github.com/fleetprof/fleetprof/internal/store"
)

// ErrConflict means that another worker changed the head first.
var ErrConflict = errors.New("another worker has changed the shard's head")

// keptManifests is how many earlier manifests stay, for readers that are a step behind.
const keptManifests = 3

// head names a shard's latest commit. The manifest stays out of it, so no limit on messages can wedge a shard.
type head struct {
	Version int    `json:"version"`
	Number  uint64 `json:"number"`
	Attempt string `json:"attempt,omitempty"`
	CrashRecord
	Progress *Progress `json:"progress,omitempty"`

	revision uint64
}

// CrashRecord detects a batch that crashes every worker, as by exhausting its memory.
// Workers write it to the head before they process batches, and a commit clears it.
type CrashRecord struct {
	// Starts counts the workers that have started on the batches after the commit.
	Starts int `json:"tries,omitempty"`
	// Suspect is the sequence of the batch that a worker was processing alone, and did not finish.
	Suspect uint64 `json:"suspect,omitempty"`
	// SuspectStarts counts the workers that have started on the suspect.
	SuspectStarts int `json:"strikes,omitempty"`
}

// shard is one stream of batches with its commits.
type shard struct {
	ledger *Ledger
	index  int
}

func (s shard) subject(prefix string) string { return prefix + strconv.Itoa(s.index) }
func (s shard) folder(top string) string     { return top + strconv.Itoa(s.index) + "/" }

func (s shard) manifestKey(number uint64) string {
	return fmt.Sprintf("%s%d.json", s.folder(commitsFolder), number)
}

// doneKey is a copy of the manifest, or an empty object, that moves into place last. After it, retention may delete the commit's files.
func (s shard) doneKey(number uint64) string {
	return fmt.Sprintf("%s%d.done", s.folder(commitsFolder), number)
}

func (s shard) stagedKey(number uint64, attempt, part string) string {
	return fmt.Sprintf("%s%d.%s.%s.staged", s.folder(StagingFolder), number, attempt, part)
}

// commitNumber reads the number from any of the keys above. It is 0 for any other file.
func commitNumber(key string) uint64 {
	text, _, _ := strings.Cut(path.Base(key), ".")
	number, _ := strconv.ParseUint(text, 10, 64)
	return number
}

func (s shard) readHead(ctx context.Context) (h head, err error) {
	heads, err := s.ledger.js.Stream(ctx, headsStream)
	if err != nil {
		return h, err
	}
	message, err := heads.GetLastMsgForSubject(ctx, s.subject(bus.Heads))
	if errors.Is(err, jetstream.ErrMsgNotFound) {
		return h, nil
	}
	if err != nil {
		return h, err
	}
	h.revision = message.Sequence
	return h, decodeRecord(message.Subject, message.Data, &h)
}

// swapHead replaces the head if it is still the one that next was read from.
// After an error other than [ErrConflict], it is unknown whether the head was replaced.
func (s shard) swapHead(ctx context.Context, next *head) error {
	next.Version = formatVersion
	unchanged := jetstream.WithExpectLastSequencePerSubject(next.revision)
	ack, err := s.ledger.js.Publish(ctx, s.subject(bus.Heads), encodeRecord(next), unchanged)
	if refusal, ok := errors.AsType[*jetstream.APIError](err); ok {
		switch refusal.ErrorCode {
		case jetstream.JSErrCodeStreamWrongLastSequence, jetstream.JSErrCodeStreamWrongLastSequenceConstant:
			return ErrConflict
		}
	}
	if err != nil {
		return fmt.Errorf("swapping the head: %w", err)
	}
	next.revision = ack.Sequence
	return nil
}

// tidy deletes old manifests, and attempts at earlier commits. An attempt at a later one may be about to win.
func (s shard) tidy(ctx context.Context, at *position) error {
	bucket := s.ledger.bucket
	staged, err := store.All(ctx, bucket, s.folder(StagingFolder))
	if err != nil {
		return err
	}
	for _, object := range slices.Concat(staged, at.commits) {
		number := commitNumber(object.Key)
		if strings.HasPrefix(object.Key, commitsFolder) {
			number += keptManifests
		}
		if number < at.head.Number {
			if err := bucket.Delete(ctx, object.Key); err != nil {
				return err
			}
		}
	}
	return nil
}

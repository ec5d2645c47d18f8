package ledger

import (
	"context"
	"fmt"
	"path"
	"regexp"
	"slices"
	"strings"
	"time"

	"github.com/nats-io/nats.go"

	"github.com/fleetprof/fleetprof/internal/queue/bus"
	"github.com/fleetprof/fleetprof/internal/store"
	"github.com/fleetprof/fleetprof/schemas/batch"
)

// A batch that is set aside is stored as it came, beside a line of text with the reason.
const (
	BatchSuffix  = ".batch"
	ReasonSuffix = ".txt"
)

var rejectedKey = regexp.MustCompile(`^` + RejectedFolder + `\d{1,3}-\d{1,20}(-\d{1,20})?\` + BatchSuffix + `$`)

// IsRejected reports whether a key could be that of a rejected batch.
func IsRejected(key string) bool { return rejectedKey.MatchString(key) }

// Rejection is a batch that was set aside.
type Rejection struct {
	// Name is SHARD-SEQUENCE, and may end in -COMMIT.
	Name   string    `json:"name"`
	Time   time.Time `json:"time"`
	Bytes  int64     `json:"bytes"`
	Reason string    `json:"reason"`
}

// Rejections lists the batches that are set aside, each shard's in the order that they came.
func Rejections(ctx context.Context, bucket store.Bucket) (list []Rejection, err error) {
	objects, err := store.All(ctx, bucket, RejectedFolder)
	if err != nil {
		return nil, err
	}
	present := map[string]bool{}
	for _, object := range objects {
		present[object.Key] = true
	}
	for _, object := range objects {
		if key, isReason := strings.CutSuffix(object.Key, ReasonSuffix); isReason && IsRejected(key+BatchSuffix) && !present[key+BatchSuffix] {
			reason := fmt.Sprintf("%s is missing, so it cannot be replayed; delete %s to forget it", bucket.Location(key+BatchSuffix), path.Base(object.Key))
			list = append(list, Rejection{path.Base(key), object.Modified.UTC(), 0, reason})
		}
		if !IsRejected(object.Key) {
			continue
		}
		key := strings.TrimSuffix(object.Key, BatchSuffix)
		reason, err := store.Read(ctx, bucket, key+ReasonSuffix)
		if err != nil {
			reason = fmt.Appendf(nil, "the reason cannot be read: %v", err)
		}
		list = append(list, Rejection{path.Base(key), object.Modified.UTC(), object.Size, strings.TrimSpace(string(reason))})
	}
	slices.SortFunc(list, func(a, b Rejection) int { return strings.Compare(a.Name, b.Name) })
	return list, nil
}

// Replay publishes a rejected batch again. The commit that deals with it removes it
// from the store, and its ordinals keep it from counting twice. A batch that this release cannot read is left.
func (l *Ledger) Replay(ctx context.Context, name string) error {
	key := RejectedFolder + name + BatchSuffix
	data, err := store.Read(ctx, l.bucket, key)
	if err != nil {
		return err
	}
	b, err := batch.Decode(data)
	if err != nil {
		return err
	}
	_, err = l.js.PublishMsg(ctx, &nats.Msg{Subject: bus.BatchSubject(b.Producer), Data: data, Header: nats.Header{bus.ReplayHeader: {key}}})
	return err
}

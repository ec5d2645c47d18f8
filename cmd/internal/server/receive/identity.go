package receive

import (
	"context"
	"crypto/rand"
	"fmt"
	"net/http"
	"slices"
	"strings"
	"sync"
	"time"
	"unicode"

	"github.com/zeebo/xxh3"

	"github.com/fleetprof/fleetprof/internal/format/convert"
	"github.com/fleetprof/fleetprof/schemas/batch"
)

const (
	// poolSize is how many SDK uploads are published at one time.
	poolSize = 8
	// maxRecentIDs is how many profile IDs are remembered at least.
	maxRecentIDs = 1 << 16
	keyHeader    = "Idempotency-Key"
)

// identity numbers the samples of one producer.
type identity struct {
	producer []byte
	next     uint64
}

// stamp gives a batch the next ordinals. They are never used again, since a batch may arrive although its publication failed.
func (i *identity) stamp(b *batch.Batch) {
	b.Producer, b.FirstOrdinal, b.FromFile = slices.Clone(i.producer), i.next, false
	i.next += uint64(b.Len())
}

// keyed returns the identity that all retries of one request share. The content
// is part of it, so a key that is used again for other data loses nothing.
func keyed(key string, content ...[]byte) *identity {
	text := fmt.Appendf(nil, "%q", key)
	for _, part := range content {
		sum := xxh3.Hash128(part).Bytes()
		text = append(text, sum[:]...)
	}
	sum := xxh3.Hash128(text).Bytes()
	return &identity{producer: sum[:]}
}

// pool holds the identities that are not in use. Workers remember each identity
// for days, so one for every upload of a fleet would swamp them.
type pool chan *identity

func newPool() pool {
	p := make(pool, poolSize)
	for range poolSize {
		i := &identity{producer: make([]byte, batch.ProducerBytes)}
		rand.Read(i.producer)
		p <- i
	}
	return p
}

var errCrowded = refuse(http.StatusTooManyRequests, "too many uploads at once; try again")

// await takes the next free item. The caller must put it back.
func await[T any](ctx context.Context, free chan T) (none T, err error) {
	ctx, cancel := context.WithTimeout(ctx, slotWait)
	defer cancel()
	select {
	case item := <-free:
		return item, nil
	case <-ctx.Done():
		return none, errCrowded
	}
}

// upload runs work with a target whose batches are published, and returns its warnings.
// With a key, the same content counts once however often it comes.
func (r *receiver) upload(ctx context.Context, key string, content [][]byte, work func(*convert.Target) error) ([]string, error) {
	var id *identity
	if key != "" {
		id = keyed(key, content...)
	}
	defer func() {
		if key == "" && id != nil {
			r.pool <- id
		}
	}()
	target := &convert.Target{Context: ctx, Time: time.Now(), MaxBytes: maxProfileBytes, Emit: func(b *batch.Batch) (err error) {
		if id == nil { // Only now, so that an upload which waits for memory keeps no other waiting.
			if id, err = await(ctx, r.pool); err != nil {
				return err
			}
		}
		id.stamp(b)
		return r.publish(ctx, b)
	}}
	err := work(target)
	r.logOnce(target.Labels["service"], target.Warnings)
	return target.Warnings, err
}

// logOnce logs the warnings that a service has not had lately. SDKs show none, and repeat their mistake every few seconds.
func (r *receiver) logOnce(service string, warnings []string) {
	for _, warning := range warnings {
		// The numbers in a warning differ from one upload to the next.
		kind, _, _ := strings.Cut(strings.Map(dropDigit, warning), ";")
		if id := xxh3.HashString128(service + "\x00" + kind); !r.warned.has(id) {
			r.warned.add(id)
			r.Log.Warn("took an upload with a warning", "service", service, "warning", warning)
		}
	}
}

func dropDigit(r rune) rune {
	if unicode.IsDigit(r) {
		return -1
	}
	return r
}

// recentIDs remembers the profiles that were published lately. The zero value is empty.
type recentIDs struct {
	mutex        sync.Mutex
	newer, older map[xxh3.Uint128]bool
}

func (r *recentIDs) has(id xxh3.Uint128) bool {
	r.mutex.Lock()
	defer r.mutex.Unlock()
	return r.newer[id] || r.older[id]
}

func (r *recentIDs) add(id xxh3.Uint128) {
	r.mutex.Lock()
	defer r.mutex.Unlock()
	if r.newer == nil || len(r.newer) >= maxRecentIDs {
		r.newer, r.older = map[xxh3.Uint128]bool{}, r.newer
	}
	r.newer[id] = true
}

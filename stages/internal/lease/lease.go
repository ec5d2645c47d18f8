// Package lease owns the spreading of numbered duties over the workers that are alive.
// It only saves work: a stalled worker may go on with a duty that has moved, so duties must be safe to do twice.
package lease

import (
	"context"
	"crypto/rand"
	"errors"
	"log/slog"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/nats-io/nats.go/jetstream"
)

const (
	bucketName   = "FLEETPROF_LEASES"
	memberPrefix = "worker."
	// Renewals in one lifetime of a lease.
	renewals = 5
	// farewell is how long a worker that leaves waits for NATS.
	farewell = 2 * time.Second
)

// Options describe the duties.
type Options struct {
	Duties int
	// Lifetime and Replicas matter only to the first worker, which creates the bucket.
	Lifetime time.Duration
	Replicas int
	// Do performs a duty until its context ends.
	Do func(ctx context.Context, duty int)
	// Fit reports whether this worker should be given duties.
	Fit func() bool
	Log *slog.Logger
}

type member struct {
	Options
	js   jetstream.JetStream
	kv   jetstream.KeyValue
	name string
	held map[int]*holding
}

type holding struct {
	revision uint64
	stop     context.CancelFunc
	ended    chan struct{}
}

// Share does this worker's part of the duties until ctx ends, and then hands them back.
func Share(ctx context.Context, js jetstream.JetStream, options Options) {
	m := &member{Options: options, js: js, name: memberPrefix + rand.Text()[:12], held: map[int]*holding{}}
	// A renewal that is broken off leaves leases unknown, and the next worker would have to wait until they expire.
	renewing, breakOff := context.WithCancel(context.WithoutCancel(ctx))
	defer breakOff()
	defer context.AfterFunc(ctx, func() { time.AfterFunc(farewell, breakOff) })()
	for failing := false; ctx.Err() == nil; {
		err := m.renew(renewing, ctx)
		if err != nil {
			m.kv = nil
			if !failing && ctx.Err() == nil {
				m.Log.Warn("cannot renew leases; carrying on with the shards at hand", "error", err)
			}
		}
		failing = err != nil
		select {
		case <-time.After(min(m.Lifetime/renewals, time.Second)):
		case <-ctx.Done():
		}
	}
	m.leave(context.WithoutCancel(ctx))
}

func dutyKey(duty int) string { return "duty." + strconv.Itoa(duty) }

// open uses a lifetime for the whole bucket, since an update would drop that of a single key.
func (m *member) open(ctx context.Context) error {
	kv, err := m.js.KeyValue(ctx, bucketName)
	if errors.Is(err, jetstream.ErrBucketNotFound) {
		kv, err = m.js.CreateKeyValue(ctx, jetstream.KeyValueConfig{Bucket: bucketName, TTL: m.Lifetime, Replicas: m.Replicas})
	}
	if err != nil {
		return err
	}
	status, err := kv.Status(ctx)
	if err == nil {
		m.kv, m.Lifetime = kv, status.TTL()
	}
	return err
}

// renew deals the duties out to the members in the order of their names, so all agree on who has which.
// A duty that it starts runs until lasting ends.
func (m *member) renew(ctx, lasting context.Context) (err error) {
	ctx, cancel := context.WithTimeout(ctx, max(m.Lifetime/2, time.Second))
	defer cancel()
	if m.kv == nil {
		if err := m.open(ctx); err != nil {
			return err
		}
	}
	if m.Fit() {
		_, err = m.kv.Put(ctx, m.name, nil)
	}
	if err != nil {
		return err
	}
	members, err := m.members(ctx)
	if err != nil {
		return err
	}
	for duty := range m.Duties {
		mine := len(members) > 0 && members[duty%len(members)] == m.name
		if held := m.held[duty]; held != nil {
			err = errors.Join(err, m.keep(ctx, duty, held, mine))
		} else if mine {
			err = errors.Join(err, m.take(ctx, lasting, duty))
		}
	}
	return err
}

// members lists subjects, which needs no consumer. So a member leaves by purging its subject, not by deleting its key.
func (m *member) members(ctx context.Context) (names []string, err error) {
	stream, err := m.js.Stream(ctx, "KV_"+bucketName)
	if err != nil {
		return nil, err
	}
	info, err := stream.Info(ctx, jetstream.WithSubjectFilter(subject(memberPrefix+"*")))
	if err != nil {
		return nil, err
	}
	for name := range info.State.Subjects {
		names = append(names, strings.TrimPrefix(name, subject("")))
	}
	slices.Sort(names)
	return names, nil
}

func subject(key string) string { return "$KV." + bucketName + "." + key }

func (m *member) take(ctx, lasting context.Context, duty int) error {
	revision, err := m.kv.Create(ctx, dutyKey(duty), []byte(m.name))
	if errors.Is(err, jetstream.ErrKeyExists) { // Its last holder is still finishing, or has died too recently.
		return nil
	}
	if err != nil {
		return err
	}
	doing, stop := context.WithCancel(lasting)
	held := &holding{revision, stop, make(chan struct{})}
	m.held[duty] = held
	go func() {
		defer close(held.ended)
		m.Do(doing, duty)
	}()
	return nil
}

// keep renews a lease while its duty runs, even one that is winding up, and frees it afterwards.
func (m *member) keep(ctx context.Context, duty int, held *holding, mine bool) error {
	if !mine {
		held.stop()
	}
	select {
	case <-held.ended:
		delete(m.held, duty)
		held.stop()
		_ = m.kv.Delete(ctx, dutyKey(duty), jetstream.LastRevision(held.revision)) // Or else it expires.
		return nil
	default:
	}
	revision, err := m.kv.Update(ctx, dutyKey(duty), []byte(m.name), held.revision)
	if errors.Is(err, jetstream.ErrKeyRevisionMismatch) {
		revision, err = m.regain(ctx, duty)
	}
	switch {
	case err == nil:
		held.revision = revision
	case errors.Is(err, jetstream.ErrKeyExists):
		held.stop()
		return nil
	}
	return err
}

// regain recovers a lease that ran out with no taker, or whose last renewal went unanswered.
func (m *member) regain(ctx context.Context, duty int) (uint64, error) {
	if entry, err := m.kv.Get(ctx, dutyKey(duty)); err == nil && string(entry.Value()) == m.name {
		return m.kv.Update(ctx, dutyKey(duty), []byte(m.name), entry.Revision())
	}
	return m.kv.Create(ctx, dutyKey(duty), []byte(m.name))
}

func (m *member) leave(ctx context.Context) {
	for _, held := range m.held {
		<-held.ended
	}
	if m.kv == nil {
		return
	}
	ctx, cancel := context.WithTimeout(ctx, farewell)
	defer cancel()
	for duty, held := range m.held {
		_ = m.keep(ctx, duty, held, false)
	}
	if stream, err := m.js.Stream(ctx, "KV_"+bucketName); err == nil {
		_ = stream.Purge(ctx, jetstream.WithPurgeSubject(subject(m.name)))
	}
}

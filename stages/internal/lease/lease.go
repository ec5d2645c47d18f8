// Package lease owns the spreading of numbered tasks over the workers that are alive.
// It only saves work: a stalled worker may go on with a task that has moved, so tasks must be safe to do twice.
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
	// leaveTimeout is how long a stopping worker waits for NATS to release its leases.
	leaveTimeout = 2 * time.Second
)

// Options describe the tasks.
type Options struct {
	Tasks int
	// Lifetime and Replicas matter only to the first worker, which creates the bucket.
	Lifetime time.Duration
	Replicas int
	// Do performs a task until its context ends.
	Do func(ctx context.Context, task int)
	// Healthy reports whether this worker should be given tasks.
	Healthy func() bool
	Log     *slog.Logger
}

type member struct {
	Options
	js   jetstream.JetStream
	kv   jetstream.KeyValue
	name string
	held map[int]*heldLease
}

type heldLease struct {
	revision uint64
	stop     context.CancelFunc
	ended    chan struct{}
}

// Share does this worker's part of the tasks until ctx ends, and then hands them back.
func Share(ctx context.Context, js jetstream.JetStream, options Options) {
	m := &member{Options: options, js: js, name: memberPrefix + rand.Text()[:12], held: map[int]*heldLease{}}
	// A renewal that is broken off leaves leases unknown, and the next worker would have to wait until they expire.
	renewing, abort := context.WithCancel(context.WithoutCancel(ctx))
	defer abort()
	defer context.AfterFunc(ctx, func() { time.AfterFunc(leaveTimeout, abort) })()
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

// taskKey is the key of a lease. Workers of all releases must spell it alike.
func taskKey(task int) string { return "duty." + strconv.Itoa(task) }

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

// renew assigns the tasks round-robin to the members in the order of their names, so all agree on who has which.
// A task that it starts runs until taskParent ends.
func (m *member) renew(ctx, taskParent context.Context) (err error) {
	ctx, cancel := context.WithTimeout(ctx, max(m.Lifetime/2, time.Second))
	defer cancel()
	if m.kv == nil {
		if err := m.open(ctx); err != nil {
			return err
		}
	}
	if m.Healthy() {
		_, err = m.kv.Put(ctx, m.name, nil)
	}
	if err != nil {
		return err
	}
	members, err := m.members(ctx)
	if err != nil {
		return err
	}
	for task := range m.Tasks {
		mine := len(members) > 0 && members[task%len(members)] == m.name
		if held := m.held[task]; held != nil {
			err = errors.Join(err, m.keep(ctx, task, held, mine))
		} else if mine {
			err = errors.Join(err, m.take(ctx, taskParent, task))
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

func (m *member) take(ctx, taskParent context.Context, task int) error {
	revision, err := m.kv.Create(ctx, taskKey(task), []byte(m.name))
	if errors.Is(err, jetstream.ErrKeyExists) { // Its last holder is still finishing, or has died too recently.
		return nil
	}
	if err != nil {
		return err
	}
	doing, stop := context.WithCancel(taskParent)
	held := &heldLease{revision, stop, make(chan struct{})}
	m.held[task] = held
	go func() {
		defer close(held.ended)
		m.Do(doing, task)
	}()
	return nil
}

// keep renews a lease while its task runs, even one that is winding up, and frees it afterwards.
func (m *member) keep(ctx context.Context, task int, held *heldLease, mine bool) error {
	if !mine {
		held.stop()
	}
	select {
	case <-held.ended:
		delete(m.held, task)
		held.stop()
		_ = m.kv.Delete(ctx, taskKey(task), jetstream.LastRevision(held.revision)) // Or else it expires.
		return nil
	default:
	}
	revision, err := m.kv.Update(ctx, taskKey(task), []byte(m.name), held.revision)
	if errors.Is(err, jetstream.ErrKeyRevisionMismatch) {
		revision, err = m.regain(ctx, task)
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
func (m *member) regain(ctx context.Context, task int) (uint64, error) {
	if entry, err := m.kv.Get(ctx, taskKey(task)); err == nil && string(entry.Value()) == m.name {
		return m.kv.Update(ctx, taskKey(task), []byte(m.name), entry.Revision())
	}
	return m.kv.Create(ctx, taskKey(task), []byte(m.name))
}

func (m *member) leave(ctx context.Context) {
	for _, held := range m.held {
		<-held.ended
	}
	if m.kv == nil {
		return
	}
	ctx, cancel := context.WithTimeout(ctx, leaveTimeout)
	defer cancel()
	for task, held := range m.held {
		_ = m.keep(ctx, task, held, false)
	}
	if stream, err := m.js.Stream(ctx, "KV_"+bucketName); err == nil {
		_ = stream.Purge(ctx, jetstream.WithPurgeSubject(subject(m.name)))
	}
}

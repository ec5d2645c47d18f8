// Package embedded owns the NATS server that runs inside fleetprof, and the lock that gives a store only one.
// The server opens no port. Other processes reach a lasting one through a Unix socket beside the lock.
package embedded

import (
	"context"
	"errors"
	"fmt"
	"math"
	"net"
	"os"
	"path/filepath"
	"sync"
	"sync/atomic"
	"time"

	"github.com/nats-io/nats-server/v2/server"
	"github.com/nats-io/nats.go"

	"github.com/fleetprof/fleetprof/internal/queue/bus"
	"github.com/fleetprof/fleetprof/internal/store"
)

// Options say where and for whom a server runs.
type Options struct {
	Store store.Bucket
	// Folder holds the queue of a store that is not local. A local store holds its own.
	Folder string
	// Command names this process to others that wait for it.
	Command string
	// Waiting is told once who holds the lock, if that means waiting.
	Waiting func(holder string)
}

// Queue is a connection to a store's embedded NATS.
type Queue struct {
	Conn *nats.Conn
	// Holder describes the process that ran the server when this one came. It is empty if there was none.
	Holder string

	options Options
	lock    *os.File
	sharing *sharing
	// waitReported says that Waiting has been called.
	waitReported bool
	// hosted says that this process has the lock.
	hosted atomic.Bool

	mutex  sync.Mutex
	server *server.Server
}

// Open starts a store's server, or connects to one that another process shares, or waits until it can do either.
func Open(ctx context.Context, options Options) (*Queue, error) {
	if options.Store.Local() {
		options.Folder = options.Store.Location("_nats")
	}
	q := &Queue{options: options}
	if err := q.acquire(ctx, q.join); err != nil {
		return nil, err
	}
	if !q.Hosted() {
		return q, nil
	}
	err := q.host(ctx)
	if err == nil {
		q.Conn, err = bus.Connect("", "", nil, nats.InProcessServer(q))
	}
	if err != nil {
		return nil, errors.Join(err, q.Close(ctx, false))
	}
	return q, nil
}

// Hosted reports whether the server runs in this process.
func (q *Queue) Hosted() bool { return q.hosted.Load() }

// TakeOver waits until no other process holds the store, calls prepare, and starts the server in this one. Conn stays the same.
func (q *Queue) TakeOver(ctx context.Context, prepare func()) error {
	if err := q.acquire(ctx, func(string) bool { return false }); err != nil {
		return err
	}
	prepare()
	return q.host(ctx)
}

func (q *Queue) host(ctx context.Context) error {
	if err := q.lockRemote(ctx); err != nil {
		return err
	}
	return q.restart()
}

// restart replaces the server by a new one on the same files.
func (q *Queue) restart() error {
	q.mutex.Lock()
	defer q.mutex.Unlock()
	q.stopServer()
	next, err := server.NewServer(&server.Options{
		ServerName: "fleetprof", DontListen: true, NoSigs: true, NoSystemAccount: true,
		JetStream: true, StoreDir: q.options.Folder, SyncAlways: true,
		// Each stream has its own limit. These only keep the server from deriving less from the room that is free now.
		JetStreamMaxStore: math.MaxInt64 / 2, JetStreamMaxMemory: math.MaxInt64 / 2,
	})
	if err != nil {
		return err
	}
	log := new(fatalLog)
	next.SetLogger(log, false, false)
	next.Start()
	q.server = next
	if err := log.failure(); err != nil {
		return fmt.Errorf("starting NATS in %s: %w", q.options.Folder, err)
	}
	if !next.ReadyForConnections(time.Minute) {
		return fmt.Errorf("NATS in %s did not start", q.options.Folder)
	}
	return nil
}

// InProcessConn implements [nats.InProcessConnProvider].
func (q *Queue) InProcessConn() (net.Conn, error) {
	if !q.Hosted() {
		return socketIn(q.options.Folder).dial()
	}
	q.mutex.Lock()
	defer q.mutex.Unlock()
	if q.server == nil || !q.server.Running() {
		return nil, net.ErrClosed
	}
	return q.server.InProcessConn()
}

func (q *Queue) stopServer() {
	if q.server != nil {
		q.server.Shutdown()
		q.server.WaitForShutdown()
		q.server = nil
	}
}

// Close ends the connection, and the server if this process runs it.
// If the queue is drained its files are removed, since the store then holds everything.
func (q *Queue) Close(ctx context.Context, drained bool) (err error) {
	if q.Conn != nil {
		q.Conn.Close()
	}
	if !q.Hosted() {
		return nil
	}
	defer q.lock.Close()
	q.StopSharing()
	q.mutex.Lock()
	defer q.mutex.Unlock()
	q.stopServer()
	if !drained {
		return nil
	}
	// Renaming first leaves no half of a stream if the process dies.
	spent := filepath.Join(q.options.Folder, "spent")
	return errors.Join(os.RemoveAll(spent), os.Rename(filepath.Join(q.options.Folder, server.JetStreamStoreDir), spent),
		os.RemoveAll(spent), q.unlockRemote(ctx))
}

// fatalLog keeps the reason why a server could not start, and drops the rest.
type fatalLog struct {
	mutex sync.Mutex
	err   error
}

func (*fatalLog) Noticef(string, ...any) {}
func (*fatalLog) Warnf(string, ...any)   {}
func (*fatalLog) Errorf(string, ...any)  {}
func (*fatalLog) Debugf(string, ...any)  {}
func (*fatalLog) Tracef(string, ...any)  {}

func (l *fatalLog) Fatalf(format string, args ...any) {
	l.mutex.Lock()
	defer l.mutex.Unlock()
	l.err = fmt.Errorf(format, args...)
}

func (l *fatalLog) failure() error {
	l.mutex.Lock()
	defer l.mutex.Unlock()
	return l.err
}

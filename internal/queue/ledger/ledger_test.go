package ledger

import (
	"bufio"
	"context"
	"errors"
	"fmt"
	"net"
	"os"
	"strings"
	"testing"
	"time"

	"github.com/nats-io/nats-server/v2/server"
	"github.com/nats-io/nats.go"
	"github.com/nats-io/nats.go/jetstream"

	"github.com/fleetprof/fleetprof/internal/queue/bus"
	"github.com/fleetprof/fleetprof/internal/store"
)

// Package testfleet depends on this one.
func must(t testing.TB, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

// greeter is a server that gives a version, and answers pings.
type greeter string

func (version greeter) InProcessConn() (net.Conn, error) {
	client, conn := net.Pipe()
	go func() {
		fmt.Fprintf(conn, "INFO {\"version\":%q,\"proto\":1,\"max_payload\":1048576}\r\n", string(version))
		for lines := bufio.NewScanner(conn); lines.Scan(); {
			if lines.Text() == "PING" {
				fmt.Fprint(conn, "PONG\r\n")
			}
		}
	}()
	return client, nil
}

func TestAnOldNATSIsRefusedBeforeAnythingIsWritten(t *testing.T) {
	conn, err := nats.Connect("", nats.InProcessServer(greeter("2.9.10")))
	must(t, err)
	defer conn.Close()
	folder := t.TempDir()
	_, err = Open(t.Context(), conn, store.Folder(folder), Settings{})
	if !errors.Is(err, ErrRefused) || !strings.Contains(err.Error(), "version 2.9.10, and fleetprof needs 2.10") {
		t.Error(err)
	}
	written, err := os.ReadDir(folder)
	must(t, err)
	if len(written) > 0 || conn.Stats().OutMsgs > 0 {
		t.Errorf("wrote %v, and sent %d messages", written, conn.Stats().OutMsgs)
	}
	for version, want := range map[string]bool{"1.4.1": true, "2.2.0": true, "2.10.0-RC.1": false, "2.100.1": false, "3.0.0": false, "": false} {
		if olderThan(version, leastNATS) != want {
			t.Errorf("%q is older: want %t", version, want)
		}
	}
}

// agedStream makes its messages up to a sequence a month older.
type agedStream struct {
	jetstream.Stream
	upTo uint64
}

func (s agedStream) GetMsg(ctx context.Context, sequence uint64, options ...jetstream.GetMsgOpt) (*jetstream.RawStreamMsg, error) {
	message, err := s.Stream.GetMsg(ctx, sequence, options...)
	if err == nil && sequence <= s.upTo {
		message.Time = message.Time.AddDate(0, -1, 0)
	}
	return message, err
}

// The marks have forgotten the producers of a month ago, so their batches must not be read again.
func TestAnOldBackupIsPassedOverAndWhatFollowsIsRead(t *testing.T) {
	s, err := server.NewServer(&server.Options{DontListen: true, JetStream: true, StoreDir: t.TempDir(), NoSigs: true, NoLog: true})
	must(t, err)
	s.Start()
	defer s.Shutdown()
	conn, err := nats.Connect("", nats.InProcessServer(s))
	must(t, err)
	defer conn.Close()
	l, err := Open(t.Context(), conn, store.Folder(t.TempDir()), Settings{InMemory: true})
	must(t, err)
	for range 10 {
		_, err := l.js.Publish(t.Context(), bus.Batches+"0", nil)
		must(t, err)
	}
	stream, err := l.js.Stream(t.Context(), batchStream(0))
	must(t, err)
	origin := stream.CachedInfo().Config.FirstSeq
	for _, committed := range []uint64{5, 10, 50} {
		for _, old := range []uint64{0, 1, 4} {
			m := newManifest()
			m.Time, m.Progress = time.Now(), Progress{Origin: origin, Base: origin - 1, Last: origin - 1 + committed, LastArrived: 1}
			must(t, shard{l, 0}.align(t.Context(), &position{manifest: m}, agedStream{stream, origin - 1 + old}))
			if m.Last != origin-1+old || m.Last-m.Base != committed {
				t.Errorf("with %d committed and %d old: goes on after %d, and has received %d", committed, old, m.Last-origin+1, m.Last-m.Base)
			}
		}
	}
}

func FuzzDecodeRecord(f *testing.F) {
	f.Add(encodeRecord(newManifest()))
	f.Add([]byte(`{"version":1,"producers":{"a":null}}`))
	f.Add([]byte("null"))
	f.Fuzz(func(t *testing.T, data []byte) {
		if err := decodeRecord("x", data, newManifest()); err != nil && !errors.Is(err, ErrDamaged) && !errors.Is(err, ErrRefused) {
			t.Errorf("a bad record looks like a transient failure: %v", err)
		}
	})
}

package stages

import (
	"fmt"
	"os"
	"path/filepath"
	"testing"
	"time"

	"github.com/nats-io/nats-server/v2/server"
	"github.com/nats-io/nats.go"

	"github.com/fleetprof/fleetprof/ingest"
	"github.com/fleetprof/fleetprof/internal/queue/bus"
	"github.com/fleetprof/fleetprof/internal/queue/ledger"
	"github.com/fleetprof/fleetprof/internal/store"
	"github.com/fleetprof/fleetprof/internal/testkit/testfleet"
)

// diskFleet is a fleet whose NATS keeps its streams in a folder.
type diskFleet struct {
	*fleet
	folder string
	port   int
	server *server.Server
}

func newDiskFleet(t *testing.T) *diskFleet {
	f := &diskFleet{fleet: &fleet{t: t, bucket: store.Folder(t.TempDir())}, folder: filepath.Join(t.TempDir(), "nats"), port: testfleet.Port(t)}
	f.startNATS()
	t.Cleanup(f.stopNATS)
	var err error
	f.conn, err = bus.Connect(f.server.ClientURL(), "", nil, nats.ReconnectWait(10*time.Millisecond), nats.ReconnectJitter(0, 0))
	testfleet.Must(t, err)
	t.Cleanup(f.conn.Close)
	f.open()
	f.publisher, err = ingest.NewPublisher(ingest.PublisherOptions{Conn: f.conn, Patience: time.Minute})
	testfleet.Must(t, err)
	return f
}

func (f *diskFleet) open() {
	var err error
	f.ledger, err = ledger.Open(f.t.Context(), f.conn, f.bucket, ledger.Settings{Embedded: true, QueueBytes: 1 << 20})
	testfleet.Must(f.t, err)
}

func (f *diskFleet) startNATS() {
	var err error
	f.server, err = server.NewServer(&server.Options{Host: "127.0.0.1", Port: f.port, JetStream: true, StoreDir: f.folder, NoSigs: true, NoLog: true})
	testfleet.Must(f.t, err)
	f.server.Start()
	if !f.server.ReadyForConnections(time.Minute) {
		f.t.Fatal("NATS did not start")
	}
}

func (f *diskFleet) stopNATS() {
	f.server.Shutdown()
	f.server.WaitForShutdown()
}

func (f *diskFleet) whileDown(do func() error) {
	reconnects := f.conn.Stats().Reconnects
	f.stopNATS()
	testfleet.Must(f.t, do())
	f.startNATS()
	testfleet.Eventually(f.t, "NATS is back", func() bool { return f.conn.Stats().Reconnects > reconnects && f.conn.Flush() == nil })
}

func (f *diskFleet) backUp() (restore func()) {
	var putBack func()
	f.whileDown(func() error { putBack = backUp(f.t, f.folder); return nil })
	return func() { f.whileDown(func() error { putBack(); return nil }) }
}

// backUp copies a folder, and returns the function that puts the copy in its place.
func backUp(t *testing.T, folder string) (restore func()) {
	copied := t.TempDir()
	testfleet.Must(t, os.CopyFS(copied, os.DirFS(folder)))
	return func() {
		testfleet.Must(t, os.RemoveAll(folder))
		testfleet.Must(t, os.CopyFS(folder, os.DirFS(copied)))
	}
}

// sendSingly sends so many batches of one sample.
func (f *fleet) sendSingly(host string, batches int) {
	for i := range batches {
		f.send(liveBatch(host, uint64(i), 1))
	}
}

// Six batches are committed after the backup, so the stream ends before, at or beyond the committed sequence.
func TestARestoredNATSLosesNothingAndDoublesNothing(t *testing.T) {
	for _, running := range []bool{false, true} {
		for _, later := range []int{1, 5, 14} {
			t.Run(fmt.Sprintf("running=%t/%d", running, later), func(t *testing.T) {
				t.Parallel()
				f := newDiskFleet(t)
				f.sendSingly("early", 2)
				f.start(WorkerOptions{})()
				f.send(liveBatch("in backup", 0, 10), fileBatch("file", 0, 10, time.Now(), true))
				f.sendRaw([]byte("garbage in the backup"))
				restore := f.backUp()
				f.sendRaw([]byte("garbage after the backup"))
				f.sendSingly("between", 5)
				stop := f.start(WorkerOptions{Flush: time.Hour})
				if f.wait(); !running {
					stop()
				}
				restore()
				f.sendRaw([]byte("other garbage with the same sequence"))
				f.sendSingly("later", later)
				if !running {
					if queued := f.status().Queued; queued != int64(4+later) {
						t.Errorf("%d batches are queued", queued)
					}
					f.start(WorkerOptions{Flush: time.Hour})
				}
				if status := f.wait(); !status.Balanced || status.Counted != int64(9+later) || status.Rejected != 3 || len(f.keys(ledger.RejectedFolder)) != 6 {
					t.Errorf("%+v with %q", status.Audit, f.keys(ledger.RejectedFolder))
				}
				f.want(map[string]int64{"early": 2, "in backup": 10, "file": 10, "between": 5, "later": int64(later)})
				f.wantIncident(ledger.KindRestore, "gone back to an earlier state")
			})
		}
	}
}

// The head is as the worker left it, so only the stream can tell it of the restore.
func TestNATSIsRestoredInTheMiddleOfARound(t *testing.T) {
	t.Parallel()
	f := newDiskFleet(t)
	read := make(chan struct{}, 100)
	f.start(WorkerOptions{Flush: time.Hour}, onProcess(func() { read <- struct{}{} }))
	f.sendSingly("early", 1)
	<-read
	restore := f.backUp()
	f.sendSingly("between", 3)
	for range 3 {
		<-read
	}
	restore()
	f.sendSingly("later", 8)
	if status := f.wait(); !status.Balanced || status.Counted != 12 {
		t.Errorf("%+v", status.Audit)
	}
	f.want(map[string]int64{"early": 1, "between": 3, "later": 8})
}

// An embedded queue is deleted once it is drained, so its backup holds an earlier stream than the manifest knows.
func TestAnEarlierQueueComesBack(t *testing.T) {
	t.Parallel()
	f := newDiskFleet(t)
	f.sendSingly("early", 2)
	f.start(WorkerOptions{})()
	f.sendSingly("in backup", 3)
	restore := f.backUp()
	f.start(WorkerOptions{})()
	f.whileDown(func() error { return os.RemoveAll(f.folder) })
	f.open()
	f.sendSingly("between", 4)
	f.start(WorkerOptions{})()
	restore()
	f.sendSingly("later", 5)
	f.start(WorkerOptions{})
	if status := f.wait(); !status.Balanced || status.Counted != 14 || status.Resent != 3 {
		t.Errorf("%+v", status.Audit)
	}
	f.want(map[string]int64{"early": 2, "in backup": 3, "between": 4, "later": 5})
}

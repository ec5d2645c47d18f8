package stages

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/google/go-cmp/cmp"
	"github.com/klauspost/compress/zstd"
	"github.com/nats-io/nats.go"
	"google.golang.org/protobuf/proto"

	"github.com/fleetprof/fleetprof/aggregate"
	"github.com/fleetprof/fleetprof/ingest"
	"github.com/fleetprof/fleetprof/internal/elfimage"
	"github.com/fleetprof/fleetprof/internal/queue/bus"
	"github.com/fleetprof/fleetprof/internal/queue/ledger"
	"github.com/fleetprof/fleetprof/internal/store"
	"github.com/fleetprof/fleetprof/internal/testkit/testenv"
	"github.com/fleetprof/fleetprof/internal/testkit/testfleet"
	"github.com/fleetprof/fleetprof/schemas/batch"
	"github.com/fleetprof/fleetprof/symbolize"
)

// fleet is a NATS, a store and a producer.
type fleet struct {
	t         *testing.T
	url       string
	conn      *nats.Conn
	bucket    store.Folder
	ledger    *ledger.Ledger
	publisher *ingest.Publisher
}

func newFleet(t *testing.T, settings ledger.Settings) *fleet {
	f := &fleet{t: t, url: testfleet.NATS(t), bucket: store.Folder(t.TempDir())}
	f.conn = testfleet.Connect(t, f.url)
	settings.InMemory = true
	var err error
	f.ledger, err = ledger.Open(t.Context(), f.conn, f.bucket, settings)
	testfleet.Must(t, err)
	f.publisher, err = ingest.NewPublisher(ingest.PublisherOptions{Conn: f.conn, Patience: time.Minute})
	testfleet.Must(t, err)
	return f
}

// soleWorker makes a fleet that needs no leases.
var soleWorker = ledger.Settings{Embedded: true}

func (f *fleet) worker(bucket store.Bucket, options WorkerOptions) (*Worker, error) {
	symbolizer, err := symbolize.New(symbolize.Options{Store: bucket})
	testfleet.Must(f.t, err)
	f.t.Cleanup(func() { symbolizer.Close() })
	if options.Symbolizer = symbolizer; options.NATS == nil {
		options.NATS = f.conn
	}
	return newWorker(f.t.Context(), bucket, options)
}

// start runs a worker until stop is called or the test ends.
func (f *fleet) start(options WorkerOptions, adjust ...func(*Worker)) (stop func()) {
	w, err := f.worker(f.bucket, options)
	testfleet.Must(f.t, err)
	for _, change := range adjust {
		change(w)
	}
	ctx, cancel := context.WithCancel(context.Background())
	ended := make(chan error)
	go func() { ended <- w.Run(ctx) }()
	stop = sync.OnceFunc(func() {
		cancel()
		if err := <-ended; err != nil {
			f.t.Error(err)
		}
	})
	f.t.Cleanup(stop)
	return stop
}

func (f *fleet) send(batches ...*batch.Batch) {
	f.t.Helper()
	for _, b := range batches {
		testfleet.Must(f.t, f.publisher.Publish(f.t.Context(), b))
	}
}

func (f *fleet) sendRaw(data []byte) {
	f.t.Helper()
	testfleet.Must(f.t, f.publisher.PublishEncoded(f.t.Context(), make([]byte, batch.ProducerBytes), data))
}

// wait returns once all but the parked batches are visible.
func (f *fleet) wait() *ledger.Status {
	f.t.Helper()
	ctx, cancel := context.WithTimeout(f.t.Context(), time.Minute)
	defer cancel()
	status, err := f.ledger.Wait(ctx, false)
	testfleet.Must(f.t, err)
	if !status.Balanced && status.Lost == 0 {
		f.t.Errorf("the audit does not add up: %+v", status.Audit)
	}
	return status
}

func (f *fleet) status() *ledger.Status {
	status, err := f.ledger.Status(f.t.Context())
	testfleet.Must(f.t, err)
	return status
}

// want checks that the store holds exactly the first so many samples of each host.
func (f *fleet) want(counts map[string]int64) {
	f.t.Helper()
	want := map[string]testfleet.Total{}
	for host, count := range counts {
		want[host] = testfleet.Exactly(count)
	}
	if diff := cmp.Diff(want, testfleet.Totals(f.t, f.bucket)); diff != "" {
		f.t.Errorf("totals (-want +got):\n%s", diff)
	}
}

func (f *fleet) keys(folder string) (keys []string) {
	objects, err := store.All(f.t.Context(), f.bucket, folder)
	testfleet.Must(f.t, err)
	for _, object := range objects {
		keys = append(keys, object.Key)
	}
	return keys
}

func (f *fleet) wantNotice(part string) {
	f.t.Helper()
	if notices := fmt.Sprint(f.status().Notices); !strings.Contains(notices, part) {
		f.t.Errorf("want %q in %s", part, notices)
	}
}

func liveBatch(host string, first uint64, count int) *batch.Batch {
	return testfleet.Batch(host, first, count, time.Now())
}

func fileBatch(host string, first uint64, count int, at time.Time, last bool) *batch.Batch {
	b := testfleet.Batch(host, first, count, at)
	b.FromFile, b.Last = true, last
	return b
}

func awaiting(b *batch.Batch, buildID string) *batch.Batch {
	b.Binaries = []*batch.Binary{{Path: "../../x", BuildId: buildID, Uploading: true}}
	return b
}

func exampleBinary(t *testing.T) (path, buildID string) {
	path = testenv.Root("examples", "fleet", "arm64", "gateway")
	image, err := elfimage.Open(path)
	testfleet.Must(t, err)
	defer image.Close()
	return path, image.BuildID()
}

func zstdOf(t *testing.T, data []byte) []byte {
	encoder, err := zstd.NewWriter(nil)
	testfleet.Must(t, err)
	return encoder.EncodeAll(data, nil)
}

func TestResendsCountOnceHoweverTheyAreCut(t *testing.T) {
	f := newFleet(t, soleWorker)
	stop := f.start(WorkerOptions{})
	f.send(liveBatch("a", 0, 10), liveBatch("a", 0, 10), liveBatch("a", 5, 10), fileBatch("file", 0, 30, time.Now(), true))
	if status := f.wait(); status.Shards[0].Producers != 1 || len(f.keys(ledger.SeenFolder)) != 1 {
		t.Errorf("a finished file's mark should leave the manifest: %d producers, %q", status.Shards[0].Producers, f.keys(ledger.SeenFolder))
	}
	stop()
	f.send(liveBatch("a", 0, 20), fileBatch("file", 0, 7, time.Now(), false), fileBatch("file", 7, 23, time.Now(), true))
	f.start(WorkerOptions{})
	if status := f.wait(); status.Counted != 4 || status.Resent != 3 {
		t.Errorf("%+v", status.Audit)
	}
	f.want(map[string]int64{"a": 20, "file": 30})
}

func TestStoppingCommitsWhatIsQueued(t *testing.T) {
	f := newFleet(t, soleWorker)
	f.send(liveBatch("a", 0, 10), liveBatch("a", 10, 10))
	f.start(WorkerOptions{Flush: time.Hour})()
	f.want(map[string]int64{"a": 20})
	if status := f.status(); !status.Drained() || status.QueuedBytes != 0 {
		t.Errorf("%+v", status.Audit)
	}
}

func TestCommitsComeUnasked(t *testing.T) {
	for name, options := range map[string]WorkerOptions{"at the flush": {Flush: time.Millisecond}, "when memory fills": {Flush: time.Hour, MemoryBytes: 5}} {
		t.Run(name, func(t *testing.T) {
			f := newFleet(t, soleWorker)
			committed := make(chan Stats, 1)
			options.OnCommit = func(stats Stats) { committed <- stats }
			f.start(options)
			f.send(liveBatch("a", 0, 10))
			if stats := <-committed; stats.Samples != 10 {
				t.Errorf("committed %d samples", stats.Samples)
			}
		})
	}
}

func TestAFullStreamSlowsTheProducerAndDropsNothing(t *testing.T) {
	f := newFleet(t, ledger.Settings{Embedded: true, QueueBytes: 2000})
	hasty, err := ingest.NewPublisher(ingest.PublisherOptions{Conn: f.conn, Patience: time.Nanosecond})
	testfleet.Must(t, err)
	var sent uint64
	for ; err == nil; sent += 10 {
		err = hasty.Publish(t.Context(), liveBatch("a", sent, 10))
	}
	if !strings.Contains(err.Error(), "queue is full") {
		t.Fatal(err)
	}
	f.start(WorkerOptions{Flush: time.Hour})
	for sent -= 10; sent < 500; sent += 10 {
		f.send(liveBatch("a", sent, 10))
	}
	f.wait()
	f.want(map[string]int64{"a": 500})
}

func TestBadBatchesAreSetAsideAlone(t *testing.T) {
	f := newFleet(t, ledger.Settings{Embedded: true, Shards: 2})
	f.start(WorkerOptions{})
	later := liveBatch("later", 0, 10)
	later.Version++
	plain, err := proto.Marshal(later)
	testfleet.Must(t, err)
	misplaced := liveBatch("misplaced", 0, 10)
	misplaced.Producer[0] = 1
	encoded, err := batch.Encode(misplaced)
	testfleet.Must(t, err)

	f.send(liveBatch("good", 0, 10))
	for _, data := range [][]byte{[]byte("garbage"), nil, zstdOf(t, plain), zstdOf(t, make([]byte, 64<<20)), encoded} {
		f.sendRaw(data)
	}
	f.send(liveBatch("good", 10, 10))
	if status := f.wait(); status.Rejected != 5 || status.Counted != 2 {
		t.Errorf("%+v", status.Audit)
	}
	f.want(map[string]int64{"good": 20})
	list, err := ledger.Rejections(t.Context(), f.bucket)
	testfleet.Must(t, err)
	for i, want := range []string{"not a batch", "", "unknown batch version 2", "decompresses to more than", "wrong subject"} {
		if !strings.Contains(list[i].Reason, want) {
			t.Errorf("reason %d is %q, want %q", i, list[i].Reason, want)
		}
	}

	testfleet.Must(t, f.ledger.Replay(t.Context(), list[4].Name))
	if status := f.wait(); status.Rejected != 4 {
		t.Errorf("%+v", status.Audit)
	}
	f.want(map[string]int64{"good": 20, "misplaced": 10})
}

func TestPoisonIsReplayedOnceThoughItsProducerWentOn(t *testing.T) {
	f := newFleet(t, soleWorker)
	stop := f.start(WorkerOptions{}, func(w *Worker) {
		process := w.process
		w.process = func(ctx context.Context, b *batch.Batch, skip int, into *aggregate.Tally) (Stats, error) {
			if b.FirstOrdinal == 5 {
				return Stats{}, ErrPoison
			}
			return process(ctx, b, skip, into)
		}
	})
	f.send(fileBatch("a", 0, 10, time.Now(), false), fileBatch("a", 5, 15, time.Now(), false), fileBatch("a", 20, 10, time.Now(), true))
	f.wait()
	stop()
	list, err := ledger.Rejections(t.Context(), f.bucket)
	if err != nil || len(list) != 1 {
		t.Fatal(list, err)
	}
	testfleet.Must(t, errors.Join(f.ledger.Replay(t.Context(), list[0].Name), f.ledger.Replay(t.Context(), list[0].Name)))
	f.start(WorkerOptions{})
	if status := f.wait(); status.Rejected != 0 || status.Acknowledged != 3 || len(f.keys(ledger.RejectedFolder)) != 0 {
		t.Errorf("%+v", status.Audit)
	}
	f.want(map[string]int64{"a": 30})
}

func TestABatchThatKillsWorkersIsSetAside(t *testing.T) {
	f := newFleet(t, soleWorker)
	f.send(liveBatch("a", 0, 10), liveBatch("crashing", 0, 10), liveBatch("a", 10, 10))
	deaths := 0
	for ; !f.status().Drained(); deaths++ {
		conn := testfleet.Connect(t, f.url)
		w, err := f.worker(f.bucket, WorkerOptions{NATS: conn, StopOnError: true})
		testfleet.Must(t, err)
		process := w.process
		w.process = func(ctx context.Context, b *batch.Batch, skip int, into *aggregate.Tally) (Stats, error) {
			if b.Series[0].Host == "crashing" {
				conn.Close() // The dead say nothing more.
				return Stats{}, errors.New("out of memory")
			}
			return process(ctx, b, skip, into)
		}
		if err := w.Run(ended()); deaths > 10 {
			t.Fatal(err)
		}
	}
	f.want(map[string]int64{"a": 20})
	f.wantNotice("workers died")
}

// ended returns a context with which a worker drains its queue, commits and returns.
func ended() context.Context {
	ctx, cancel := context.WithCancel(context.Background())
	cancel()
	return ctx
}

func TestParkedBatchesCountOnce(t *testing.T) {
	f := newFleet(t, ledger.Settings{})
	path, buildID := exampleBinary(t)
	stop := f.start(WorkerOptions{Flush: time.Millisecond})
	f.send(awaiting(liveBatch("a", 0, 10), buildID), awaiting(liveBatch("a", 0, 10), buildID), awaiting(liveBatch("never", 0, 10), "abcd"), liveBatch("b", 0, 10))
	if status := f.wait(); status.Parked != 2 || status.Resent != 1 {
		t.Errorf("%+v", status.Audit)
	}
	f.want(map[string]int64{"b": 10})

	impostor := ingest.SymbolFile{BuildID: "abcd", Name: "../../x", Open: func() (io.ReadCloser, error) { return os.Open(path) }}
	garbage := ingest.SymbolFile{BuildID: "abcd", Open: func() (io.ReadCloser, error) { return io.NopCloser(bytes.NewReader(make([]byte, 1<<20))), nil }}
	genuine := impostor
	genuine.BuildID = buildID
	_, err := f.ledger.JetStream().Publish(t.Context(), bus.UploadSubject("abcd", "x"), []byte("garbage"))
	testfleet.Must(t, err)
	for _, file := range []ingest.SymbolFile{garbage, impostor, genuine} {
		if sent, err := f.publisher.Upload(t.Context(), file.BuildID, file); sent != 1 || err != nil {
			t.Fatal(sent, err)
		}
	}
	testfleet.Eventually(t, "the binary releases its batch", func() bool { return f.wait().Parked == 1 })
	f.want(map[string]int64{"a": 10, "b": 10})
	if sent, err := f.publisher.Upload(t.Context(), buildID, genuine); sent != 0 || err != nil {
		t.Errorf("uploaded %d files again: %v", sent, err)
	}
	if keys := f.keys("symbols/"); len(keys) != 1 || !strings.HasSuffix(keys[0], "_x") {
		t.Errorf("stored %q", keys)
	}
	stop()

	f.start(WorkerOptions{ParkFor: time.Nanosecond})
	status, err := f.ledger.Wait(t.Context(), true)
	if err != nil || status.Overdue != 1 || !status.Balanced || len(f.keys(ledger.ParkedFolder)) != 0 {
		t.Errorf("%+v, %v", status.Audit, err)
	}
	f.want(map[string]int64{"a": 10, "b": 10, "never": 10})
	f.wantNotice("binary abcd did not arrive")
}

func TestWrongClocks(t *testing.T) {
	f := newFleet(t, soleWorker)
	f.start(WorkerOptions{})
	old := time.Date(2015, 3, 4, 23, 0, 0, 0, time.UTC)
	twoDays := fileBatch("old file", 0, 10, old, true)
	twoDays.Samples.TimeDeltas[5] = (2 * time.Hour).Microseconds()
	f.send(testfleet.Batch("past", 0, 10, time.Unix(60, 0)), fileBatch("future", 0, 10, time.Now().AddDate(9, 0, 0), true), twoDays)
	if status := f.wait(); status.Retimed != 2 {
		t.Errorf("%+v", status.Audit)
	}
	dates, err := f.bucket.Folders(t.Context(), "samples/")
	if err != nil || dates[0] != "date=2015-03-04" || dates[1] != "date=2015-03-05" || dates[len(dates)-1] > time.Now().UTC().Format("date=2006-01-02") {
		t.Errorf("%q, %v", dates, err)
	}
	f.want(map[string]int64{"past": 10, "future": 10, "old file": 10})
	f.wantNotice(`host "past" said 1970-01-01`)
}

func TestBatchesRemovedFromTheStreamAreReported(t *testing.T) {
	f := newFleet(t, soleWorker)
	f.send(liveBatch("a", 0, 10), liveBatch("a", 10, 10))
	stream, err := f.ledger.JetStream().Stream(t.Context(), "FLEETPROF_BATCHES_0")
	testfleet.Must(t, err)
	testfleet.Must(t, stream.Purge(t.Context()))
	f.send(liveBatch("b", 0, 10))
	f.start(WorkerOptions{})
	if status := f.wait(); status.Lost != 2 || status.Balanced {
		t.Errorf("%+v", status.Audit)
	}
	f.want(map[string]int64{"b": 10})
	f.wantNotice("2 acknowledged batches were removed")
}

func TestALostStreamIsMadeAnewWithNoGap(t *testing.T) {
	for _, name := range []string{"FLEETPROF_HEADS", "FLEETPROF_BATCHES_0"} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			f := newFleet(t, ledger.Settings{})
			f.start(WorkerOptions{Flush: time.Millisecond})
			f.send(liveBatch("a", 0, 10))
			f.wait()
			testfleet.Must(t, f.ledger.JetStream().DeleteStream(t.Context(), name))
			f.send(liveBatch("a", 0, 20))
			testfleet.Eventually(t, "the heads are back", func() bool { return f.ledger.CheckNATS(t.Context()) == nil })
			if status := f.wait(); !status.Balanced || status.Counted != 2 {
				t.Errorf("%+v", status.Audit)
			}
			f.want(map[string]int64{"a": 20})
		})
	}
}

func TestShardsMoveWhenWorkersJoinAndLeave(t *testing.T) {
	t.Parallel()
	f := newFleet(t, ledger.Settings{Shards: 4})
	var workers []*Worker
	note := func(w *Worker) { workers = append(workers, w) }
	holding := func(first, second int64) func() bool {
		return func() bool { return workers[0].shardsHeld.Load() == first && workers[1].shardsHeld.Load() == second }
	}
	stopFirst := f.start(WorkerOptions{Lease: time.Second}, note)
	testfleet.Eventually(t, "one worker has all", func() bool { return workers[0].shardsHeld.Load() == 4 })
	f.start(WorkerOptions{}, note)
	testfleet.Eventually(t, "each has half", holding(2, 2))
	stopFirst()
	testfleet.Eventually(t, "the other has all", holding(0, 4))
}

func TestAStoreHasOneNATS(t *testing.T) {
	f := newFleet(t, ledger.Settings{Shards: 2})
	stop := f.start(WorkerOptions{})
	f.send(liveBatch("a", 0, 10))
	f.wait()
	stop()
	other := testfleet.Connect(t, testfleet.NATS(t))
	for want, attempt := range map[string]func() (*Worker, error){
		"belongs to the NATS":  func() (*Worker, error) { return f.worker(f.bucket, WorkerOptions{NATS: other}) },
		"has 2 shards, not 3":  func() (*Worker, error) { return f.worker(f.bucket, WorkerOptions{Shards: 3}) },
		"serves another store": func() (*Worker, error) { return f.worker(store.Folder(t.TempDir()), WorkerOptions{}) },
		"upgrade fleetprof": func() (*Worker, error) {
			later := store.Folder(t.TempDir())
			testfleet.Must(t, store.Put(t.Context(), later, "_store.json", []byte(`{"version": 2, "shards": "many"}`)))
			return f.worker(later, WorkerOptions{})
		},
	} {
		if _, err := attempt(); !errors.Is(err, ledger.ErrRefused) || !strings.Contains(err.Error(), want) {
			t.Errorf("got %v, want %q", err, want)
		}
	}
}

func TestMovingAStoreKeepsItsMarks(t *testing.T) {
	f := newFleet(t, ledger.Settings{Shards: 2})
	hosts := map[string]int64{}
	sendAll := func(count int) {
		for i := range 8 {
			host := fmt.Sprint("host-", i)
			hosts[host] = int64(count)
			f.send(liveBatch(host, 0, count))
		}
	}
	sendAll(10)
	if err := f.ledger.Seal(t.Context()); err == nil || !strings.Contains(err.Error(), "not drained") {
		t.Fatal(err)
	}
	for i, shards := range []int{5, 1, 3} {
		stop := f.start(WorkerOptions{})
		f.wait()
		stop()
		f.want(hosts)
		if i > 0 { // The first move stays on its NATS.
			f.conn = testfleet.Connect(t, testfleet.NATS(t))
		}
		testfleet.Must(t, f.ledger.Seal(t.Context()))
		testfleet.Must(t, ledger.Move(t.Context(), f.bucket, f.ledger, f.conn, ledger.Settings{Shards: shards, InMemory: true}))
		var err error
		f.ledger, err = ledger.Attach(t.Context(), f.conn, f.bucket)
		testfleet.Must(t, err)
		f.publisher, err = ingest.NewPublisher(ingest.PublisherOptions{Conn: f.conn})
		testfleet.Must(t, err)
		sendAll(20 + 10*i)
	}
	f.start(WorkerOptions{})
	f.wait()
	f.want(hosts)
}

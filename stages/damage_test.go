package stages

import (
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync/atomic"
	"syscall"
	"testing"
	"time"

	"github.com/nats-io/nats.go/jetstream"

	"github.com/fleetprof/fleetprof/aggregate"
	"github.com/fleetprof/fleetprof/internal/archive"
	"github.com/fleetprof/fleetprof/internal/archive/maintain"
	"github.com/fleetprof/fleetprof/internal/queue/bus"
	"github.com/fleetprof/fleetprof/internal/queue/ledger"
	"github.com/fleetprof/fleetprof/internal/store"
	"github.com/fleetprof/fleetprof/internal/store/incident"
	"github.com/fleetprof/fleetprof/internal/testkit/rows"
	"github.com/fleetprof/fleetprof/internal/testkit/testfleet"
	"github.com/fleetprof/fleetprof/schemas/batch"
)

// harms are the ways in which a file goes bad.
var harms = map[string]func(path string, data []byte) error{
	"lost":  func(path string, _ []byte) error { return os.Remove(path) },
	"empty": func(path string, _ []byte) error { return os.WriteFile(path, nil, 0o600) },
	"cut":   func(path string, data []byte) error { return os.WriteFile(path, data[:len(data)/2], 0o600) },
	"altered": func(path string, data []byte) error {
		at := len(data) / 2
		if json.Valid(data) { // Another digit leaves it valid.
			at = bytes.LastIndexAny(data[:bytes.Index(data, []byte(`"crc32"`))], "0123456789")
		}
		data[at] ^= 1
		return os.WriteFile(path, data, 0o600)
	},
}

// eachHarm runs a subtest for each harm. harm does it to the files that match a pattern.
func eachHarm(t *testing.T, test func(t *testing.T, f *fleet, kind string, harm func(pattern string))) {
	for kind, do := range harms {
		t.Run(kind, func(t *testing.T) {
			t.Parallel()
			f := newFleet(t, soleWorker)
			test(t, f, kind, func(pattern string) {
				for _, path := range f.glob(pattern) {
					data, err := os.ReadFile(path)
					testfleet.Must(t, errors.Join(err, do(path, data)))
				}
			})
		})
	}
}

func (f *fleet) glob(pattern string) []string {
	f.t.Helper()
	paths, _ := filepath.Glob(f.bucket.Location(pattern))
	if len(paths) == 0 {
		f.t.Fatalf("no file is like %s", pattern)
	}
	return paths
}

func (f *fleet) incidents(kind incident.Kind) []incident.Incident {
	found, err := incident.OfKind(f.t.Context(), f.bucket, kind)
	testfleet.Must(f.t, err)
	return found
}

func (f *fleet) wantIncident(kind incident.Kind, part string) {
	f.t.Helper()
	if found := fmt.Sprint(f.incidents(kind)); !strings.Contains(found, part) {
		f.t.Errorf("want %q in %s", part, found)
	}
}

func (f *fleet) wantAudit(counted, rejected, lost int64) {
	f.t.Helper()
	s := f.status()
	if !s.Drained() || s.Counted != counted || s.Rejected != rejected || s.Lost != lost || s.Acknowledged != counted+rejected+lost+s.Parked {
		f.t.Errorf("%+v, want %d counted, %d rejected and %d lost", s.Audit, counted, rejected, lost)
	}
}

func onProcess(do func()) func(*Worker) {
	return func(w *Worker) {
		process := w.process
		w.process = func(ctx context.Context, b *batch.Batch, skip int, into *aggregate.Tally) (Stats, error) {
			defer do()
			return process(ctx, b, skip, into)
		}
	}
}

// startThrough starts a worker whose calls to the store fail where fault says so.
func (f *fleet) startThrough(options WorkerOptions, fault func(step string) error) {
	faulty, err := f.worker(steps{f.bucket, func(name string, step func() error) error {
		if err := fault(name); err != nil {
			return err
		}
		return step()
	}}, options)
	testfleet.Must(f.t, err)
	f.start(options, func(w *Worker) { w.bucket, w.ledger = faulty.bucket, faulty.ledger })
}

// commit has a worker count some batches, and all that is queued.
func (f *fleet) commit(batches ...*batch.Batch) {
	f.send(batches...)
	f.start(WorkerOptions{})()
}

// commitUnpromoted leaves a commit that has won, as a worker does that is killed before it moves a file into a folder.
func (f *fleet) commitUnpromoted(folder string, batches ...*batch.Batch) {
	f.send(batches...)
	w, err := f.worker(steps{f.bucket, func(name string, step func() error) error {
		if strings.HasPrefix(name, "copy to "+folder) {
			return errInjected
		}
		return step()
	}}, WorkerOptions{StopOnError: true})
	testfleet.Must(f.t, err)
	if err := w.Run(ended()); !errors.Is(err, errInjected) {
		f.t.Fatal(err)
	}
}

// stagedAs returns the staged file that will appear below a folder.
func (f *fleet) stagedAs(folder string) string {
	path := f.glob("_staging/0/*.done.staged")[0]
	var manifest ledger.Manifest
	data, err := os.ReadFile(path)
	testfleet.Must(f.t, errors.Join(err, json.Unmarshal(data, &manifest)))
	part := slices.IndexFunc(manifest.Files, func(key string) bool { return strings.HasPrefix(key, folder) })
	return "_staging/0/" + strings.Replace(filepath.Base(path), "done", fmt.Sprint(part), 1)
}

// replaceQueue does what a clean end does to an embedded NATS.
func (f *fleet) replaceQueue() {
	testfleet.Must(f.t, f.ledger.DeleteStreams(f.t.Context()))
	var err error
	f.ledger, err = ledger.Open(f.t.Context(), f.conn, f.bucket, ledger.Settings{Embedded: true, InMemory: true})
	testfleet.Must(f.t, err)
}

func TestABadParkedBatchHurtsOnlyItself(t *testing.T) {
	eachHarm(t, func(_ *testing.T, f *fleet, kind string, harm func(string)) {
		parked := awaiting(fileBatch("parked", 0, 10, time.Now(), true), "abcd")
		f.commit(parked)
		harm("_parked/*")
		f.send(liveBatch("good", 0, 7))
		f.start(WorkerOptions{ParkFor: time.Nanosecond})()
		f.want(map[string]int64{"good": 7})
		if kind == "lost" {
			f.wantAudit(1, 0, 1)
		} else {
			f.wantAudit(1, 1, 0)
		}
		f.wantIncident(ledger.KindFile, "_parked/0-")
		parked.Binaries = nil
		f.commit(parked)
		f.want(map[string]int64{"good": 7, "parked": 10})
	})
}

func TestADamagedMarkSetsAsideOnlyItsFile(t *testing.T) {
	eachHarm(t, func(t *testing.T, f *fleet, kind string, harm func(string)) {
		if kind == "lost" {
			t.Skip("a file with no mark is a new one")
		}
		file := fileBatch("file", 0, 10, time.Now(), true)
		f.commit(file)
		harm("_seen/*/*")
		f.commit(file, liveBatch("good", 0, 7))
		f.want(map[string]int64{"file": 10, "good": 7})
		f.wantAudit(2, 1, 0)
		f.wantIncident(ledger.KindFile, "_seen/")
	})
}

func TestABadManifestIsMadeUpFor(t *testing.T) {
	for _, pattern := range []string{"2.json", "2.*", "*"} {
		t.Run(pattern, func(t *testing.T) {
			eachHarm(t, func(_ *testing.T, f *fleet, _ string, harm func(string)) {
				file := fileBatch("file", 0, 10, time.Now(), true)
				f.commit(liveBatch("a", 0, 10))
				f.commit(liveBatch("a", 10, 10), file, awaiting(liveBatch("parked", 0, 5), "abcd"))
				harm("_commits/0/" + pattern)
				f.send(liveBatch("a", 20, 10), file)
				f.start(WorkerOptions{ParkFor: time.Nanosecond})()
				f.want(map[string]int64{"a": 30, "file": 10, "parked": 5})
				f.wantAudit(5, 0, 0)
				f.wantIncident(ledger.KindFile, "_commits/0/2.json")
			})
		})
	}
}

func TestACommitWithABadStagedFileIsMadeAgain(t *testing.T) {
	for _, victim := range []string{"samples/", "code/", "_seen/", "_parked/", "_rejected/", "*.manifest.staged", "*.done.staged", "*"} {
		t.Run(victim, func(t *testing.T) {
			eachHarm(t, func(_ *testing.T, f *fleet, kind string, harm func(string)) {
				f.commit(liveBatch("a", 0, 10))
				f.sendRaw([]byte("garbage"))
				f.commitUnpromoted("_commits", liveBatch("a", 10, 10), fileBatch("file", 0, 10, time.Now().Add(-2*day), true), awaiting(liveBatch("parked", 0, 5), "abcd"))
				if strings.HasSuffix(victim, "/") {
					harm(f.stagedAs(victim))
				} else {
					harm("_staging/0/" + victim)
				}
				f.send(liveBatch("a", 20, 10))
				for range 2 { // The first may park what the second releases.
					f.start(WorkerOptions{ParkFor: time.Nanosecond})()
				}
				f.want(map[string]int64{"a": 30, "file": 10, "parked": 5})
				f.wantAudit(5, 1, 0)
				if victim != "*.done.staged" || kind == "lost" { // The second copy is read only if the first is bad.
					f.wantIncident(ledger.KindFile, "_")
				}
			})
		})
	}
}

func TestAStagedFileThatCannotBeMadeAgainCountsAsLost(t *testing.T) {
	eachHarm(t, func(_ *testing.T, f *fleet, _ string, harm func(string)) {
		old := time.Now().Add(-2 * day)
		f.commitUnpromoted("code", liveBatch("a", 0, 10), testfleet.Batch("old", 0, 10, old), testfleet.Batch("old", 10, 10, old))
		harm(f.stagedAs(archive.Samples.Folder(old)))
		f.replaceQueue()
		f.commit(liveBatch("a", 10, 10))
		f.want(map[string]int64{"a": 20})
		f.wantAudit(2, 0, 2)
		f.wantIncident(ledger.KindFile, archive.Samples.Folder(old))
	})
}

func TestALostRejectedBatchIsNamed(t *testing.T) {
	f := newFleet(t, soleWorker)
	f.sendRaw([]byte("garbage"))
	f.commit()
	testfleet.Must(t, os.Remove(f.glob("_rejected/*.batch")[0]))
	if list, err := ledger.Rejections(t.Context(), f.bucket); err != nil || len(list) != 1 || !strings.Contains(list[0].Reason, ".batch is missing") {
		t.Errorf("%+v, %v", list, err)
	}
	f.wantAudit(0, 1, 0)
}

func TestABadClaimIsWrittenAnew(t *testing.T) {
	for _, copyToo := range []bool{false, true} {
		t.Run(fmt.Sprint("copy too=", copyToo), func(t *testing.T) {
			eachHarm(t, func(t *testing.T, f *fleet, _ string, harm func(string)) {
				*f = *newFleet(t, ledger.Settings{Shards: 3})
				stop := f.start(WorkerOptions{})
				f.send(liveBatch("a", 0, 10))
				f.wait()
				if copyToo {
					stop()
					harm("_commits/_store.json")
				}
				if harm("_store.json"); copyToo {
					f.start(WorkerOptions{})
					var err error
					f.ledger, err = ledger.Attach(t.Context(), f.conn, f.bucket)
					testfleet.Must(t, err)
				}
				f.send(liveBatch("a", 0, 20))
				if status := f.wait(); len(status.Shards) != 3 {
					t.Errorf("%d shards", len(status.Shards))
				}
				f.want(map[string]int64{"a": 20})
				f.wantIncident(ledger.KindFile, "_store.json")
			})
		})
	}
}

// NATS 2.9 left such a claim, and heads with no metadata.
func TestAStoreWithNoShardsGoesOn(t *testing.T) {
	f := newFleet(t, ledger.Settings{})
	testfleet.Must(t, errors.Join(f.ledger.DeleteStreams(t.Context()), os.RemoveAll(string(f.bucket))))
	_, err := f.ledger.JetStream().CreateStream(t.Context(), jetstream.StreamConfig{Name: "FLEETPROF_HEADS", Subjects: []string{bus.Heads + "*"}, MaxMsgsPerSubject: 1})
	testfleet.Must(t, errors.Join(err, store.Put(t.Context(), f.bucket, "_store.json", []byte(`{"version":1,"cluster":"","shards":0}`))))
	if _, err := ledger.Attach(t.Context(), f.conn, f.bucket); err == nil || !strings.Contains(err.Error(), "0 shards") {
		t.Fatal(err)
	}
	f.start(WorkerOptions{Shards: 2})
	f.ledger, err = ledger.Attach(t.Context(), f.conn, f.bucket)
	testfleet.Must(t, err)
	f.send(liveBatch("a", 0, 10))
	f.wait()
	f.want(map[string]int64{"a": 10})
}

func TestOlderManifestsReplaceNoFileAndReuseNoName(t *testing.T) {
	for _, form := range []string{"older", "gone", "older, rolled up", "gone, rolled up", "older, same queue", "gone, same queue"} {
		t.Run(form, func(t *testing.T) {
			t.Parallel()
			f, at := newFleet(t, soleWorker), time.Now().Add(-3*day).Truncate(day).Add(time.Hour)
			f.commit(fileBatch("first", 0, 1, at, true))
			restore := backUp(t, f.bucket.Location("_commits"))
			f.commit(fileBatch("second", 0, 20, at, true))
			f.commit(fileBatch("third", 0, 300, at, true))
			if restore(); strings.HasPrefix(form, "gone") {
				testfleet.Must(t, os.RemoveAll(f.bucket.Location("_commits")))
			}
			former := f.keys("samples/")
			if strings.HasSuffix(form, "rolled up") {
				testfleet.Must(t, rows.CatchUp(t.Context(), maintain.Runner{Bucket: f.bucket}, maintain.Policy{Now: time.Now(), Retention: maintain.Retention{MinutesFor: day}}))
			}
			if !strings.HasSuffix(form, "same queue") {
				f.replaceQueue()
			}
			f.commit(fileBatch("second", 0, 20, at, true), fileBatch("fourth", 0, 4000, at, true))
			f.want(map[string]int64{"first": 1, "second": 20, "third": 300, "fourth": 4000})
			if added := slices.DeleteFunc(f.keys("samples/"), func(key string) bool { return slices.Contains(former, key) }); len(added) != 1 {
				t.Errorf("added %q to %q", added, former)
			}
			if status := f.status(); !status.Balanced || strings.HasSuffix(form, "same queue") && status.Counted != 4 {
				t.Errorf("%+v", status.Audit)
			}
			if !strings.HasSuffix(form, "rolled up") {
				f.wantIncident(ledger.KindFile, "_commits/0/3.json")
			}
		})
	}
}

func TestAnOlderCopyOfTheStoreShowsItsLoss(t *testing.T) {
	f := newFleet(t, soleWorker)
	f.commit(liveBatch("a", 0, 10))
	restore := backUp(t, string(f.bucket))
	file := fileBatch("file", 0, 10, time.Now(), true)
	f.commit(file, liveBatch("gone", 0, 10))
	restore()
	f.commit(file)
	f.want(map[string]int64{"a": 10, "file": 10})
	f.wantAudit(2, 0, 2)
	f.wantIncident(ledger.KindFile, "the 2 batches counted since")
}

func TestAFailingReadIsNoDamageButAStall(t *testing.T) {
	for _, folder := range []string{"_commits/0", "_seen", "_parked", "_staging"} {
		t.Run(folder, func(t *testing.T) {
			t.Parallel()
			f := newFleet(t, soleWorker)
			file := fileBatch("file", 0, 10, time.Now(), true)
			if f.send(file, awaiting(liveBatch("parked", 0, 5), "abcd")); folder == "_staging" {
				f.commitUnpromoted("_commits")
			} else {
				f.commit()
			}
			f.send(file, liveBatch("a", 0, 10))
			var mended atomic.Bool
			f.startThrough(WorkerOptions{ParkFor: time.Nanosecond}, func(name string) error {
				if strings.HasPrefix(name, "open "+folder) && !mended.Load() {
					return syscall.EMFILE
				}
				return nil
			})
			testfleet.Eventually(t, "the shard is named", func() bool { return len(f.incidents(ledger.KindStall)) == 1 })
			f.wantIncident(ledger.KindStall, "too many open files")
			mended.Store(true)
			f.wait()
			f.want(map[string]int64{"file": 10, "parked": 5, "a": 10})
			f.wantAudit(3, 0, 0)
			if left := append(f.incidents(ledger.KindStall), f.incidents(ledger.KindFile)...); len(left) > 0 {
				t.Errorf("%+v", left)
			}
		})
	}
}

func TestAShardIsNamedThoughTheStoreIsFull(t *testing.T) {
	t.Parallel()
	f := newFleet(t, soleWorker)
	var mended atomic.Bool
	f.startThrough(WorkerOptions{Flush: time.Millisecond}, func(name string) error {
		if strings.HasPrefix(name, "write ") && !mended.Load() {
			return syscall.ENOSPC
		}
		return nil
	})
	f.send(liveBatch("a", 0, 10))
	testfleet.Eventually(t, "the shard is named", func() bool { return f.status().Incidents.Counts[ledger.KindStall] == 1 })
	if named := f.status().Incidents.Latest[0]; named.Subject != "shard 0" || !strings.Contains(named.Cause, "no space left") {
		t.Errorf("%+v", named)
	}
	mended.Store(true)
	if status := f.wait(); len(status.Incidents.Counts) > 0 {
		t.Errorf("%+v", status.Incidents)
	}
	f.want(map[string]int64{"a": 10})
}

// A worker stalls while it checks an unfinished commit. Meanwhile the jobs finish that commit, roll its file up and delete it.
func TestAFileThatRetentionTookIsNotCountedAgain(t *testing.T) {
	f := newFleet(t, soleWorker)
	f.commitUnpromoted("samples", testfleet.Batch("a", 0, 10, time.Now().Add(-3*day)))
	staged, thinned := f.stagedAs("samples/"), false
	w, err := f.worker(&faultyStore{Folder: f.bucket, now: time.Now, intercept: func(call storeCall) error {
		if call.verb != "open" || call.key != staged || thinned {
			return nil
		}
		thinned = true
		policy := maintain.Policy{Now: time.Now(), Retention: maintain.Retention{MinutesFor: day}}
		return errors.Join(f.ledger.Settle(t.Context()), rows.CatchUp(t.Context(), maintain.Runner{Bucket: f.bucket}, policy))
	}}, WorkerOptions{StopOnError: true})
	testfleet.Must(t, err)
	if err := w.workOn(ended(), 0); !thinned || !errors.Is(err, ledger.ErrConflict) {
		t.Errorf("stalled: %v; got %v", thinned, err)
	}
	f.commit(liveBatch("b", 0, 1))
	f.want(map[string]int64{"a": 10, "b": 1})
	f.wantAudit(2, 0, 0)
}

package ledger

import (
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/nats-io/nats-server/v2/server"
	"github.com/nats-io/nats.go"

	"github.com/fleetprof/fleetprof/internal/store"
)

// keyedShard commits the marks of numbered idempotency keys.
type keyedShard struct {
	testing.TB
	conn   *nats.Conn
	folder string
	ledger *Ledger
	now    int64
}

func newKeyedShard(t testing.TB) *keyedShard {
	s, err := server.NewServer(&server.Options{DontListen: true, JetStream: true, StoreDir: t.TempDir(), NoSigs: true, NoLog: true})
	must(t, err)
	s.Start()
	t.Cleanup(s.Shutdown)
	conn, err := nats.Connect("", nats.InProcessServer(s))
	must(t, err)
	t.Cleanup(conn.Close)
	k := &keyedShard{TB: t, conn: conn, folder: t.TempDir(), now: time.Now().Unix()}
	k.restart()
	return k
}

func (k *keyedShard) restart() {
	var err error
	k.ledger, err = Open(k.Context(), k.conn, store.Folder(k.folder), Settings{InMemory: true})
	must(k, err)
}

func keyName(key int) string { return fmt.Sprintf("%032x", key) }

func (k *keyedShard) begin() *Commit {
	c, err := k.ledger.Begin(k.Context(), 0)
	must(k, err)
	return c
}

// send commits one sample for each key of a range, and returns how many were new.
func (k *keyedShard) send(from, to int, ordinal uint64) (counted int, c *Commit) {
	c = k.begin()
	for key := from; key < to; key++ {
		mark, err := c.Mark(k.Context(), keyName(key), false)
		must(k, err)
		if mark.Take(ordinal, 1) == 0 {
			counted, mark.Seen = counted+1, k.now
		}
	}
	must(k, c.Finish(k.Context()))
	return counted, c
}

func (k *keyedShard) wantCounted(from, to int, ordinal uint64, want int) *Commit {
	k.Helper()
	got, c := k.send(from, to, ordinal)
	if got != want {
		k.Fatalf("%d of the keys from %d to %d were counted, want %d", got, from, to, want)
	}
	return c
}

func (k *keyedShard) packs() []string {
	k.begin()
	files, err := filepath.Glob(filepath.Join(k.folder, MarksFolder, "0", "*"))
	must(k, err)
	return files
}

func TestKeysLeaveTheManifestAndStillCountOnce(t *testing.T) {
	k := newKeyedShard(t)
	for from := 0; from < 4000; from += 100 {
		if size := len(encodeRecord(&k.wantCounted(from, from+100, 0, 100).Manifest)); size > 12<<10 {
			t.Fatalf("the manifest has %d bytes after %d keys", size, from)
		}
	}
	if n, packs := k.begin().producerCount(), k.packs(); n != 4000 || len(packs) > 5 {
		t.Errorf("%d producers in %q", n, packs)
	}
	k.wantCounted(0, 300, 0, 0)
	k.restart()
	k.wantCounted(0, 4010, 0, 10)

	// They go on, fall idle, and are packed beside their earlier marks.
	k.wantCounted(0, 300, 1, 300)
	k.now += 2 * 3600
	if c := k.wantCounted(5000, 5001, 0, 1); len(c.Producers) != 0 || c.producerCount() != 4011 {
		t.Errorf("%d of %d marks are in the manifest", len(c.Producers), c.producerCount())
	}
	k.wantCounted(0, 301, 1, 1)
}

func TestRunningProducersStayInTheManifest(t *testing.T) {
	k := newKeyedShard(t)
	for ordinal := range uint64(4) {
		if c := k.wantCounted(0, 200, ordinal, 200); ordinal > 0 && len(c.Files) > 0 {
			t.Errorf("commit %d wrote %q", c.Number, c.Files)
		}
	}
}

func TestPackedKeysAreForgottenAfterAWeek(t *testing.T) {
	const day = 24 * 3600
	k := newKeyedShard(t)
	k.wantCounted(0, 200, 0, 200)
	k.now += 6 * day
	k.wantCounted(200, 400, 0, 200)
	k.wantCounted(0, 10, 0, 0)
	k.now += 2 * day
	k.wantCounted(400, 401, 0, 1)
	k.wantCounted(190, 210, 0, 10)
	k.now += 6 * day
	k.wantCounted(401, 402, 0, 1)
	if packs := k.packs(); len(packs) > 0 {
		t.Errorf("%q are left", packs)
	}
}

func TestTheKeysOfAFirstReleaseManifestArePacked(t *testing.T) {
	k := newKeyedShard(t)
	k.send(0, 1, 0)
	c := k.begin()
	var marks []string
	for key := range 500 {
		marks = append(marks, fmt.Sprintf(`%q:{"next":1,"seen":%d}`, keyName(key), k.now))
	}
	manifest := fmt.Sprintf(`{"version":1,"number":1,"attempt":%q,"origin":%d,"last":%d,"base":%d,"files":null,"producers":{%s},"hours":{}}`,
		c.head.Attempt, c.Origin, c.Last, c.Base, strings.Join(marks, ","))
	must(t, store.Put(t.Context(), k.ledger.bucket, c.shard.manifestKey(1), []byte(manifest)))
	if c := k.wantCounted(499, 501, 0, 1); len(c.Producers) != 0 {
		t.Errorf("%d marks stay in the manifest", len(c.Producers))
	}
	k.wantCounted(0, 501, 0, 0)
}

func TestADamagedPackIsReportedOnceAndItsOtherMarksHold(t *testing.T) {
	for _, c := range []struct {
		name string
		harm func(path string, data []byte) error
		lost int
	}{
		{"missing", func(path string, _ []byte) error { return os.Remove(path) }, 200},
		{"cut short", func(path string, data []byte) error { return os.WriteFile(path, data[:len(data)/2+1], 0o600) }, 100},
		{"changed", func(path string, data []byte) error { data[40] ^= 1; return os.WriteFile(path, data, 0o600) }, 1},
	} {
		for _, restart := range []bool{false, true} {
			k := newKeyedShard(t)
			k.send(0, 200, 0)
			k.send(200, 201, 0)
			path := k.packs()[0]
			data, err := os.ReadFile(path)
			must(t, err)
			must(t, c.harm(path, data))
			if restart {
				k.restart()
			}
			if found := k.wantCounted(0, 200, 0, c.lost).Incidents; len(found) != 1 || !strings.HasPrefix(found[0].Subject, MarksFolder) {
				t.Errorf("%s: %v", c.name, found)
			}
			if found := k.wantCounted(0, 202, 0, 1).Incidents; len(found) > 0 {
				t.Errorf("%s, again: %v", c.name, found)
			}
		}
	}
}

func TestPacksOutliveTheManifests(t *testing.T) {
	k := newKeyedShard(t)
	k.send(0, 1000, 0)
	k.send(1000, 1200, 0)
	k.begin()
	must(t, os.RemoveAll(filepath.Join(k.folder, commitsFolder, "0")))
	k.wantCounted(0, 1201, 0, 1)
}

func TestPackedMarksFollowTheirProducersToOtherShards(t *testing.T) {
	k := newKeyedShard(t)
	k.send(0, 200, 0)
	k.begin()
	must(t, k.ledger.reshard(t.Context(), 2))
	for index := range 2 {
		at, err := shard{k.ledger, index}.settle(t.Context())
		must(t, err)
		if m := at.manifest; len(m.Producers) != 200 || len(m.Packs) > 0 {
			t.Errorf("shard %d has %d marks and the packs %v", index, len(m.Producers), m.Packs)
		}
	}
}

// BenchmarkCommitAfterKeys commits one new key.
func BenchmarkCommitAfterKeys(b *testing.B) {
	for _, keys := range []int{0, 3000, 30000, 300000} {
		b.Run(fmt.Sprint(keys), func(b *testing.B) {
			k := newKeyedShard(b)
			for from := 0; from < keys; from += 1500 {
				k.send(from, from+1500, 0)
			}
			k.send(keys, keys+1, 0)
			for key := keys + 1; b.Loop(); key++ {
				k.wantCounted(key, key+1, 0, 1)
			}
		})
	}
}

func FuzzPackLine(f *testing.F) {
	f.Add(encodeRecord(packedMark{formatVersion, keyName(1), Mark{Next: 1}}))
	f.Fuzz(func(t *testing.T, line []byte) {
		if producer, ok := producerOf(line); ok && !strings.Contains(string(line), `"producer":"`+string(producer)+`"`) {
			t.Errorf("%q is not the producer of %q", producer, line)
		}
	})
}

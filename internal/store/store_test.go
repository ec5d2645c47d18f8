package store_test

import (
	"bytes"
	"errors"
	"io"
	"io/fs"
	"math/rand/v2"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"pgregory.net/rapid"

	"github.com/fleetprof/fleetprof/internal/store"
	"github.com/fleetprof/fleetprof/internal/store/storeurl"
	"github.com/fleetprof/fleetprof/internal/testkit/testfleet"
)

var must = testfleet.Must

var contract = map[string]func(*testing.T, store.Bucket){
	"absent": testAbsent, "failed-write": testFailedWrite, "create": testCreate, "move": testMove,
	"list": testList, "ranges": testRanges, "replaced": testReplaced,
	"conditions": testConditions, "racing-writers": testRacingWriters, "racing-delete": testReplaceRacingDelete,
}

func TestFolder(t *testing.T) {
	for name, test := range contract {
		t.Run(name, func(t *testing.T) { test(t, store.Folder(filepath.Join(t.TempDir(), "new", "store"))) })
	}
}

func TestS3(t *testing.T) {
	for name, value := range map[string]string{"AWS_ACCESS_KEY_ID": "test", "AWS_SECRET_ACCESS_KEY": "test", "AWS_EC2_METADATA_DISABLED": "true"} {
		t.Setenv(name, value)
	}
	address := testfleet.S3(t)
	for name, test := range contract {
		t.Run(name, func(t *testing.T) {
			bucket, err := storeurl.Open(t.Context(), testfleet.S3Store(address, "deep/"+name))
			must(t, err)
			test(t, bucket)
		})
	}
	t.Run("the server honours conditions", func(t *testing.T) {
		bucket, err := storeurl.Open(t.Context(), testfleet.S3Store(address, "rivals"))
		must(t, err)
		testServerHonoursConditions(t, bucket, address)
	})
	t.Run("a missing bucket is not an empty store", func(t *testing.T) {
		bucket, err := storeurl.Open(t.Context(), "s3://absent?endpoint=http://"+address)
		must(t, err)
		if _, err := store.All(t.Context(), bucket, "samples/"); err == nil || errors.Is(err, fs.ErrNotExist) || !strings.Contains(err.Error(), "bucket does not exist") {
			t.Errorf("got %v", err)
		}
	})
}

func keys(t *testing.T, bucket store.Bucket, folder string) (keys []string) {
	t.Helper()
	objects, err := store.All(t.Context(), bucket, folder)
	must(t, err)
	for _, object := range objects {
		keys = append(keys, object.Key)
	}
	slices.Sort(keys)
	return keys
}

func wantContent(t *testing.T, bucket store.Bucket, key, want string) {
	t.Helper()
	if got, err := store.Read(t.Context(), bucket, key); err != nil || string(got) != want {
		t.Errorf("%s holds %q, %v; want %q", key, got, err, want)
	}
}

func testAbsent(t *testing.T, bucket store.Bucket) {
	_, opening := bucket.Open(t.Context(), "a/b")
	_, describing := bucket.Stat(t.Context(), "a/b")
	for _, err := range []error{opening, describing, bucket.Move(t.Context(), "a/b", "c/d")} {
		if !errors.Is(err, fs.ErrNotExist) {
			t.Errorf("got %v, want an absence", err)
		}
	}
	must(t, bucket.Delete(t.Context(), "a/b"))
	if got := keys(t, bucket, ""); got != nil {
		t.Errorf("an empty store lists %q", got)
	}
}

func testFailedWrite(t *testing.T, bucket store.Bucket) {
	must(t, store.Put(t.Context(), bucket, "a/b", []byte("old")))
	err := bucket.Write(t.Context(), "a/b", func(w io.Writer) error {
		_, _ = w.Write(make([]byte, 100_000))
		return io.ErrShortWrite
	})
	if !errors.Is(err, io.ErrShortWrite) {
		t.Errorf("got %v", err)
	}
	wantContent(t, bucket, "a/b", "old")
}

func testCreate(t *testing.T, bucket store.Bucket) {
	var winners atomic.Int32
	var racers sync.WaitGroup
	for range 8 {
		racers.Go(func() {
			if err := bucket.Create(t.Context(), "claim", []byte("mine")); err == nil {
				winners.Add(1)
			} else if !errors.Is(err, fs.ErrExist) {
				t.Error(err)
			}
		})
	}
	racers.Wait()
	if winners.Load() != 1 {
		t.Errorf("%d racers created the object", winners.Load())
	}
	wantContent(t, bucket, "claim", "mine")
}

func testMove(t *testing.T, bucket store.Bucket) {
	for _, content := range []string{"rows", ""} {
		target := "samples/date=2026-01-02/" + store.EscapeName("a b+c/../é") + content
		must(t, store.Put(t.Context(), bucket, "_staging/1.staged", []byte(content)))
		must(t, bucket.Move(t.Context(), "_staging/1.staged", target))
		if err := bucket.Move(t.Context(), "_staging/1.staged", target); !errors.Is(err, fs.ErrNotExist) {
			t.Errorf("a second move gave %v", err)
		}
		wantContent(t, bucket, target, content)
	}
}

func testList(t *testing.T, bucket store.Bucket) {
	for _, key := range []string{"a/x/1", "a/x/deep/2", "a/y/3", "a/4", "ab/5"} {
		must(t, store.Put(t.Context(), bucket, key, []byte(key)))
	}
	if got, want := keys(t, bucket, "a/"), []string{"a/4", "a/x/1", "a/x/deep/2", "a/y/3"}; !slices.Equal(got, want) {
		t.Errorf("listed %q, want %q", got, want)
	}
	if got, err := bucket.Folders(t.Context(), "a/"); err != nil || !slices.Equal(got, []string{"x", "y"}) {
		t.Errorf("folders %q, %v", got, err)
	}
}

func testRanges(t *testing.T, bucket store.Bucket) {
	data := make([]byte, 20<<20+17) // Enough for an upload in parts.
	_, _ = rand.NewChaCha8([32]byte{}).Read(data)
	must(t, store.Put(t.Context(), bucket, "large", data))
	object, err := bucket.Open(t.Context(), "large")
	must(t, err)
	defer object.Close()
	for _, r := range [][2]int{{0, 1}, {1<<20 - 3, 10}, {5, 3 << 20}, {len(data) - 8, 8}, {len(data) - 8, 100}, {len(data) + 5, 1}} {
		got, want := make([]byte, r[1]), data[min(r[0], len(data)):min(r[0]+r[1], len(data))]
		n, err := object.ReadAt(got, int64(r[0]))
		if !bytes.Equal(got[:n], want) || n < r[1] && !errors.Is(err, io.EOF) {
			t.Errorf("reading %d bytes at %d gave %d, %v", r[1], r[0], n, err)
		}
	}
}

func testReplaced(t *testing.T, bucket store.Bucket) {
	must(t, store.Put(t.Context(), bucket, "a", []byte("old")))
	object, err := bucket.Open(t.Context(), "a")
	must(t, err)
	defer object.Close()
	must(t, store.Put(t.Context(), bucket, "a", []byte("new")))
	got := make([]byte, 3)
	_, err = object.ReadAt(got, 0)
	if err != nil && !bucket.Local() {
		return // A remote store keeps no old version, so it can only refuse the read.
	}
	if err != nil || string(got) != "old" {
		t.Errorf("an open object turned into %q, error %v", got, err)
	}
}

func TestKeysStayInsideAFolder(t *testing.T) {
	for _, key := range []string{"../x", "/x", "a/../../x"} {
		if err := store.Put(t.Context(), store.Folder(filepath.Join(t.TempDir(), "store")), key, nil); err == nil {
			t.Errorf("wrote %q", key)
		}
	}
}

func TestSweep(t *testing.T) {
	folder := store.Folder(t.TempDir())
	long := time.Now().Add(-2 * time.Hour)
	for _, key := range []string{"a/old.partial", "a/new.partial", "a/b/data", "a/empty/gone"} {
		must(t, store.Put(t.Context(), folder, key, nil))
	}
	must(t, folder.Delete(t.Context(), "a/empty/gone"))
	for _, key := range []string{"a/old.partial", "a/b/data", "a/b", "a/empty"} {
		must(t, os.Chtimes(folder.Location(key), long, long))
	}
	folder.Sweep("a/", time.Now().Add(-time.Hour))
	for key, want := range map[string]bool{"a/old.partial": false, "a/empty": false, "a/new.partial": true, "a/b/data": true} {
		if _, err := os.Stat(folder.Location(key)); (err == nil) != want {
			t.Errorf("%s: %v", key, err)
		}
	}
}

func TestEscapedNamesAreOneDistinctElement(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		a, b := rapid.String().Draw(t, "a"), rapid.StringMatching(`[./%a]{0,300}`).Draw(t, "b")
		escaped := store.EscapeName(b)
		if !fs.ValidPath(escaped) || strings.Contains(escaped, "/") || escaped[0] == '.' || len(escaped) > 200 || a != b && store.EscapeName(a) == escaped {
			t.Fatalf("%q became %q", b, escaped)
		}
	})
}

func TestOpenRefusesOtherURLs(t *testing.T) {
	for _, location := range []string{"", "gs://bucket", "s3://", "s3://key:secret@bucket"} {
		if _, err := storeurl.Open(t.Context(), location); err == nil || strings.Contains(err.Error(), "secret@") {
			t.Errorf("%q: %v", location, err)
		}
	}
}

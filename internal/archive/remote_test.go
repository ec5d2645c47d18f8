package archive_test

import (
	"errors"
	"fmt"
	"io"
	"math/rand/v2"
	"net/http/httptest"
	"net/http/httputil"
	"path"
	"slices"
	"strings"
	"sync"
	"testing"

	"github.com/fleetprof/fleetprof/aggregate"
	"github.com/fleetprof/fleetprof/internal/archive"
	"github.com/fleetprof/fleetprof/internal/archive/selector"
	"github.com/fleetprof/fleetprof/internal/store"
	"github.com/fleetprof/fleetprof/internal/store/storeurl"
	"github.com/fleetprof/fleetprof/internal/testkit/rows"
	"github.com/fleetprof/fleetprof/internal/testkit/testfleet"
	"github.com/fleetprof/fleetprof/schemas/tables"
	"github.com/fleetprof/fleetprof/sinks"
)

// countedS3 returns a bucket, and a function that counts its requests since the last call, by method and name.
func countedS3(t *testing.T) (store.Bucket, func() map[string]int) {
	for name, value := range map[string]string{"AWS_ACCESS_KEY_ID": "test", "AWS_SECRET_ACCESS_KEY": "test", "AWS_EC2_METADATA_DISABLED": "true"} {
		t.Setenv(name, value)
	}
	var mutex sync.Mutex
	address, counts := testfleet.S3(t), map[string]int{}
	proxy := httptest.NewServer(&httputil.ReverseProxy{Rewrite: func(r *httputil.ProxyRequest) {
		r.Out.URL.Scheme, r.Out.URL.Host = "http", address
		mutex.Lock()
		defer mutex.Unlock()
		counts[r.In.Method+" "+path.Base(r.In.URL.Path)]++
	}})
	t.Cleanup(proxy.Close)
	bucket, err := storeurl.Open(t.Context(), testfleet.S3Store(proxy.Listener.Addr().String(), "reads"))
	testfleet.Must(t, err)
	return bucket, func() (taken map[string]int) {
		mutex.Lock()
		defer mutex.Unlock()
		taken, counts = counts, map[string]int{}
		return taken
	}
}

// writeGroups stores a row group for each number, with that many samples and a function's name of some bytes that do not compress.
func writeGroups(t *testing.T, bucket store.Bucket, key string, nameBytes int, samples ...int64) {
	random := rand.NewChaCha8([32]byte{})
	testfleet.Must(t, bucket.Write(t.Context(), key, func(w io.Writer) error {
		file, err := sinks.NewParquet(w, tables.Samples())
		testfleet.Must(t, err)
		for i, count := range samples {
			name, tally := make([]byte, nameBytes), aggregate.NewTally()
			_, _ = random.Read(name)
			tally.Add([]aggregate.Row{{
				Time: rows.Start.UnixMicro(), Series: rows.CPU(fmt.Sprintf("s%02d", i), "h"), Stack: rows.Stack(fmt.Sprintf("%x", name)), Counts: aggregate.Counts{Samples: count},
			}}, nil)
			for record := range tally.Samples(rows.Start) {
				testfleet.Must(t, file.Add(record))
			}
		}
		return file.Close(nil)
	}))
}

func TestReadingFromS3(t *testing.T) {
	bucket, requests := countedS3(t)
	key := archive.Samples.Key(rows.Start, "a")
	request := archive.Request{Table: archive.Samples, From: rows.Start, To: rows.Start.AddDate(0, 0, 1)}
	var beforeReading func()
	read := func() (samples []int64, _ error) {
		sources, err := archive.Sources(t.Context(), bucket, request)
		testfleet.Must(t, err)
		if act := beforeReading; act != nil {
			beforeReading = nil
			act()
		}
		err = archive.ScanSources(t.Context(), bucket, sources, &request, func(group *archive.Group) error {
			columns, err := group.Columns("samples", "folded", "stack")
			if err == nil {
				samples = append(samples, columns[0].Int64(0))
			}
			return err
		})
		return samples, err
	}
	want := func(t *testing.T, mostGets int, samples ...int64) {
		t.Helper()
		requests()
		got, err := read()
		if err != nil || !slices.Equal(got, samples) {
			t.Errorf("read %v, %v; want %v", got, err, samples)
		}
		// There is a listing of each tier, and no HEAD.
		if sent := requests(); sent["GET a.parquet"] > mostGets || sent["GET profiles"] != 3 || sent["GET samples.json.zst"] != 1 || len(sent) != 3 {
			t.Errorf("sent %v", sent)
		}
	}

	t.Run("a small file takes one request", func(t *testing.T) {
		writeGroups(t, bucket, key, 10, 1, 2, 3)
		want(t, 1, 1, 2, 3)
		want(t, 1, 1, 2, 3)
	})
	t.Run("a large one takes few, and stays in order", func(t *testing.T) {
		var samples []int64
		for i := range int64(60) {
			samples = append(samples, i+1)
		}
		writeGroups(t, bucket, key, 80<<10, samples...)
		info, err := bucket.Stat(t.Context(), key)
		if testfleet.Must(t, err); info.Size < 17<<20 {
			t.Fatalf("%d bytes are uploaded in one part and fetched all at once", info.Size)
		}
		want(t, 3+int(info.Size>>22), samples...)
		request.Select = selector.Selector{selector.Equal("service", "s07")}
		want(t, 1, 8) // The footer is remembered.
		request.Select = nil
	})
	t.Run("a file that is replaced is read again", func(t *testing.T) {
		beforeReading = func() { writeGroups(t, bucket, key, 10, 4) }
		if _, err := read(); !errors.Is(err, store.ErrChanged) {
			t.Errorf("got %v", err)
		}
		beforeReading = func() { writeGroups(t, bucket, key, 10, 5) }
		if got, err := archive.Restarting(read); err != nil || !slices.Equal(got, []int64{5}) {
			t.Errorf("read %v, %v", got, err)
		}
	})
	t.Run("an index is parsed once for each version", func(t *testing.T) {
		for _, service := range []string{"a", "b"} {
			_, err := archive.UpdateIndex(t.Context(), bucket, archive.Samples, rows.Start, func(index *archive.Index) bool {
				index.Services, index.ServiceRows = []string{service}, []int64{1}
				return true
			})
			testfleet.Must(t, err)
			first, err := archive.ReadIndex(t.Context(), bucket, archive.Samples, rows.Start)
			testfleet.Must(t, err)
			second, err := archive.ReadIndex(t.Context(), bucket, archive.Samples, rows.Start)
			if err != nil || first != second || !slices.Equal(first.Services, []string{service}) {
				t.Errorf("read %+v, then %+v, %v", first, second, err)
			}
		}
	})
	t.Run("a damaged file stays and is named", func(t *testing.T) {
		testfleet.Must(t, store.Put(t.Context(), bucket, key, []byte("cut short")))
		for range 2 {
			if _, err := archive.Restarting(read); !errors.As(err, new(*archive.DamageError)) || !strings.Contains(err.Error(), key) {
				t.Errorf("got %v", err)
			}
		}
	})
}

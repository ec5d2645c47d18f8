//go:build linux

package history

import (
	"flag"
	"fmt"
	"net/http"
	"net/http/httptest"
	"net/http/httputil"
	"sync/atomic"
	"testing"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/fleetprof/fleetprof/bench/internal/rig"
	"github.com/fleetprof/fleetprof/internal/archive"
	"github.com/fleetprof/fleetprof/internal/store"
	"github.com/fleetprof/fleetprof/internal/store/storeurl"
	"github.com/fleetprof/fleetprof/internal/testkit/rows"
	"github.com/fleetprof/fleetprof/internal/testkit/testfleet"
)

var (
	monthCommits = flag.Int("month-commits", 6, "commits on each day of BenchmarkMonth")
	monthSamples = flag.Int("month-samples", 250, "samples of each host in each of them")
)

const (
	monthDays    = 30
	addedLatency = 20 * time.Millisecond
)

// BenchmarkMonth draws flame graphs from S3, each in a new process.
func BenchmarkMonth(b *testing.B) {
	first, ours := programs(b)
	for name, value := range map[string]string{"AWS_ACCESS_KEY_ID": "test", "AWS_SECRET_ACCESS_KEY": "test", "AWS_EC2_METADATA_DISABLED": "true"} {
		b.Setenv(name, value)
	}
	address := testfleet.S3(b)
	commits := fillMonth(b, testfleet.S3Store(address, "month"))

	var requests atomic.Int64
	forward := &httputil.ReverseProxy{
		Rewrite:   func(r *httputil.ProxyRequest) { r.Out.URL.Scheme, r.Out.URL.Host = "http", address },
		Transport: &http.Transport{MaxIdleConnsPerHost: 256},
	}
	proxy := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		requests.Add(1)
		time.Sleep(addedLatency)
		forward.ServeHTTP(w, r)
	}))
	defer proxy.Close()
	location := testfleet.S3Store(proxy.Listener.Addr().String(), "month")

	oneDay := span{"a day's flame graph", rows.Start.Add(10 * day), rows.Start.Add(11 * day)}
	for _, s := range []span{oneDay, {"the month's flame graph", rows.Start, rows.Start.Add(monthDays * day)}} {
		s.check(b, s.query(b, ours, location, "folded").output, commits)
		var wall, cpu, counts [2][]float64
		for range 3 {
			for i, program := range []string{first, ours} {
				requests.Store(0)
				took := s.query(b, program, location, "svg")
				wall[i], cpu[i], counts[i] = append(wall[i], took.wall.Seconds()), append(cpu[i], took.cpu.Seconds()), append(counts[i], float64(requests.Load()))
			}
		}
		rig.Heading(s.name)
		rig.Compare("requests", median(counts[0]), median(counts[1]))
		rig.Compare("seconds by the clock", median(wall[0]), median(wall[1]))
		rig.Compare("seconds of CPU", median(cpu[0]), median(cpu[1]))
		if s == oneDay {
			rig.AtMost("requests", median(counts[1]), 100)
			rig.AtMost("seconds", median(wall[1]), 1)
		} else {
			rig.AtMost("seconds", median(wall[1]), 5)
		}
	}
}

// fillMonth commits to a bucket and runs the jobs there. It returns a local copy of the commit files.
func fillMonth(b *testing.B, location string) store.Folder {
	bucket, err := storeurl.Open(b.Context(), location)
	testfleet.Must(b, err)
	f, commits := newFleet(b, 6, 2), store.Folder(b.TempDir())
	var jobs errgroup.Group
	jobs.SetLimit(4)
	for age := range monthDays {
		date := rows.Start.AddDate(0, 0, age)
		for i := range *monthCommits {
			key, content := f.commit(b, date.Add(day*time.Duration(i)/time.Duration(*monthCommits)), *monthSamples)
			testfleet.Must(b, store.Put(b.Context(), bucket, key, content))
			testfleet.Must(b, store.Put(b.Context(), commits, key, content))
		}
		jobs.Go(func() error { return runJobs(b, bucket, date) })
	}
	testfleet.Must(b, jobs.Wait())
	fmt.Printf("\nThe month has %d samples.\n", f.samples)
	for _, table := range archive.Samples.WithRollUps() {
		objects, err := store.All(b.Context(), bucket, string(table)+"/")
		testfleet.Must(b, err)
		var size int64
		for _, object := range objects {
			size += object.Size
		}
		fmt.Printf("%s/ has %d files and %d MB.\n", table, len(objects), size/1e6)
	}
	return commits
}

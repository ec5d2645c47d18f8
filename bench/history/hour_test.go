//go:build linux

package history

import (
	"flag"
	"fmt"
	"io"
	"net/http"
	"net/url"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/fleetprof/fleetprof/bench/internal/rig"
	"github.com/fleetprof/fleetprof/internal/store"
	"github.com/fleetprof/fleetprof/internal/testkit/rows"
	"github.com/fleetprof/fleetprof/internal/testkit/testfleet"
)

var hourSamples = flag.Int("hour-samples", 8, "samples of each host in each file of BenchmarkHour")

// The stores of BenchmarkHour.
const (
	ownHour = iota
	wholeDay
	tenDays
	stores
)

// BenchmarkHour asks for an hour where it is all that a store has, where it lies in a day of 2,880 files, and in ten such days.
func BenchmarkHour(b *testing.B) {
	first, ours := programs(b)
	whole := span{"a whole hour", rows.Start.Add(12 * time.Hour), rows.Start.Add(13 * time.Hour)}
	split := span{"50 minutes of it", whole.from.Add(7 * time.Minute), whole.to.Add(-3 * time.Minute)}
	var folders [stores]store.Folder
	var servers [stores]*server
	for i := range folders {
		folders[i] = store.Folder(b.TempDir())
		servers[i] = startServer(b, ours, folders[i])
	}
	fillDays(b, folders, whole)
	for _, s := range []span{whole, split} {
		rig.Heading(s.name + ": CPU in ms")
		folded := s.query(b, ours, string(folders[ownHour]), "folded").output
		s.check(b, folded, folders[ownHour])
		for _, folder := range folders[wholeDay:] {
			if s.query(b, ours, string(folder), "folded").output != folded {
				b.Fatalf("%s gives another answer", folder)
			}
		}
		var before [stores]float64
		for i, folder := range folders {
			before[i] = s.query(b, first, string(folder), "svg").cpu.Seconds()
		}
		compareStores("query --store", before, func(i, _ int) time.Duration { return s.query(b, ours, string(folders[i]), "svg").cpu })
		absent := [stores]float64{rig.Absent, rig.Absent, rig.Absent}
		// A matcher that excludes nothing keeps the server from recalling the result.
		compareStores("server, new query", absent, func(i, round int) time.Duration { return servers[i].ask(b, s, fmt.Sprint(",host!=none", round)) })
		compareStores("server, repeated", absent, func(i, _ int) time.Duration { return servers[i].ask(b, s, "") })
	}
}

// compareStores measures the stores in turn, many times, and prints the medians.
func compareStores(way string, first [stores]float64, measure func(store, round int) time.Duration) {
	const rounds = 45
	var seconds [stores][]float64
	for round := range rounds {
		for turn := range stores {
			i := (round + turn) % stores // Whichever goes first finds the caches coldest.
			seconds[i] = append(seconds[i], measure(i, round).Seconds())
		}
	}
	for i, name := range []string{"its own 120 files", "a day of 2,880", "ten such days"} {
		rig.Compare(way+": "+name, 1000*first[i], 1000*median(seconds[i]))
	}
	rig.AtMost(way+": the day / its own files", median(seconds[wholeDay])/median(seconds[ownHour]), 2)
	rig.AtMost(way+": ten days / the day", median(seconds[tenDays])/median(seconds[wholeDay]), 1.2)
}

func fillDays(b *testing.B, folders [stores]store.Folder, hour span) {
	f := newFleet(b, 4, 2)
	for at := rows.Start; at.Before(rows.Start.Add(day)); at = at.Add(30 * time.Second) {
		key, content := f.commit(b, at, *hourSamples)
		testfleet.Must(b, store.Put(b.Context(), folders[wholeDay], key, content))
		if at.Truncate(time.Hour).Equal(hour.from) {
			testfleet.Must(b, store.Put(b.Context(), folders[ownHour], key, content))
		}
	}
	fmt.Printf("\nThe day has %d samples.\n", f.samples)
	testfleet.Must(b, runJobs(b, folders[ownHour], rows.Start))
	testfleet.Must(b, runJobs(b, folders[wholeDay], rows.Start))

	// The nine days before are links to the same files. A query that listed or opened them would pay in full.
	objects, err := store.All(b.Context(), folders[wholeDay], "")
	testfleet.Must(b, err)
	for _, object := range objects {
		if !strings.Contains(object.Key, "/date=") {
			continue
		}
		for age := range 10 {
			link := folders[tenDays].Location(strings.Replace(object.Key, rows.Start.Format(time.DateOnly), rows.Start.AddDate(0, 0, -age).Format(time.DateOnly), 1))
			testfleet.Must(b, os.MkdirAll(filepath.Dir(link), 0o777))
			testfleet.Must(b, os.Link(folders[wholeDay].Location(object.Key), link))
		}
	}
}

// server has no worker, so all its CPU goes to queries.
type server struct {
	*rig.Daemon
	url string
}

func startServer(b *testing.B, program string, folder store.Folder) *server {
	queue, err := rig.NewFleet(program, b.TempDir())
	testfleet.Must(b, err)
	b.Cleanup(queue.Close)
	// A server joins only a store that a worker has set up.
	worker, err := rig.StartDaemon(b.Context(), b.TempDir(), program, "worker", "--store", string(folder), "--nats", queue.NATS)
	testfleet.Must(b, err)
	b.Cleanup(worker.Kill)
	_, err = worker.Await(b.Context(), "took shard")
	testfleet.Must(b, err)
	testfleet.Must(b, worker.Stop())
	daemon, err := rig.StartDaemon(b.Context(), b.TempDir(), program, "serve", "--listen", "127.0.0.1:0", "--store", string(folder), "--nats", queue.NATS)
	testfleet.Must(b, err)
	b.Cleanup(daemon.Kill)
	listening, err := daemon.Await(b.Context(), "listening")
	testfleet.Must(b, err)
	return &server{daemon, listening.URL}
}

// ask returns the server's CPU time for the page's flame graph.
func (s *server) ask(b *testing.B, times span, moreMatchers string) time.Duration {
	before, err := s.Usage()
	testfleet.Must(b, err)
	parameters := url.Values{"select": {"service=" + askedService + moreMatchers}, "from": {times.from.Format(time.RFC3339)}, "to": {times.to.Format(time.RFC3339)}}
	request, err := http.NewRequestWithContext(b.Context(), http.MethodGet, s.url+"/ui/api/flame?"+parameters.Encode(), nil)
	testfleet.Must(b, err)
	response, err := http.DefaultClient.Do(request)
	testfleet.Must(b, err)
	defer response.Body.Close()
	if answer, err := io.ReadAll(response.Body); err != nil || response.StatusCode != http.StatusOK {
		b.Fatalf("%s: %v: %s", response.Status, err, answer)
	}
	after, err := s.Usage()
	testfleet.Must(b, err)
	return after.CPU - before.CPU
}

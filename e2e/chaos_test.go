package e2e

import (
	"context"
	"flag"
	"fmt"
	"maps"
	"math/rand/v2"
	"slices"
	"strings"
	"sync"
	"syscall"
	"testing"
	"time"

	"github.com/google/go-cmp/cmp"
	"github.com/nats-io/nats.go/jetstream"

	"github.com/fleetprof/fleetprof/ingest"
	"github.com/fleetprof/fleetprof/internal/testkit/testenv"
	"github.com/fleetprof/fleetprof/internal/testkit/testfleet"
)

var (
	chaosLong   = flag.Bool("chaos.long", false, "run the long form of TestChaos")
	chaosSeed   = flag.Uint64("chaos.seed", 1, "seed for the order and timing of the faults in TestChaos")
	chaosNoSwap = flag.Bool("chaos.no-swap", false, "run TestChaos on workers built without the compare-and-swap; it should then fail")
)

const (
	chaosShards = 3
	chaosLease  = time.Second
)

// chaosPlan counts the faults of each kind.
type chaosPlan struct{ workerKills, pauses, leaderKills, senderKills, outages int }

// TestChaos counts through killed and paused workers, killed NATS leaders and senders, and store outages.
// Its waits are part of the faults, not of the checks.
func TestChaos(t *testing.T) {
	t.Parallel()
	plan := chaosPlan{workerKills: 5, pauses: 2, leaderKills: 1, senderKills: 2, outages: 1}
	if *chaosLong {
		plan = chaosPlan{workerKills: 60, pauses: 25, leaderKills: 4, senderKills: 20, outages: 3}
	}
	for name, open := range map[string]func(*testing.T) *faultyStore{"folder": faultyFolder, "s3": faultyS3} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			testenv.Program(t, "duckdb")
			newChaos(t, open(t)).run(plan)
		})
	}
}

type chaos struct {
	t       *testing.T
	random  *rand.Rand
	store   *faultyStore
	nats    *natsCluster
	js      jetstream.JetStream
	workers []*daemon
	senders []*daemon
	// server is the URL of a serve beside the workers.
	server string
	// capture is what one sending of the example adds.
	capture testfleet.Total
	checks  int

	mutex sync.Mutex
	// offered holds for each host all that anyone has begun to send.
	offered map[string]testfleet.Total
	// stored is what the store had at the latest check, and answers counts those of the server that were checked.
	stored  map[string]testfleet.Total
	answers int
}

func newChaos(t *testing.T, faulty *faultyStore) *chaos {
	c := &chaos{t: t, random: rand.New(rand.NewPCG(*chaosSeed, 0)), store: faulty, offered: map[string]testfleet.Total{}}
	c.nats = startNATS(t, "cluster.conf", 3)
	reference := t.TempDir()
	fleetprof(t, "run", testenv.Root("examples", "fleet"), "--store", reference, "--label", "host=all")
	c.capture = hostTotals(t, reference)["all"]

	worker := program(t)
	if *chaosNoSwap {
		worker = programWithoutSwap(t)
	}
	for range 3 {
		c.workers = append(c.workers, startDaemon(t, worker, nil, "worker", "--nats", c.nats.url("worker"), "--store", faulty.location,
			"--shards", fmt.Sprint(chaosShards), "--replicas", "3", "--flush", "1s", "--lease", chaosLease.String(), "--queue-size", "16MiB", "--inbox-size", "16MiB"))
	}
	c.workers[0].await("took")
	_, c.server = startServe(t, "--nats", c.nats.url("worker"), "--store", faulty.location)
	var err error
	c.js, err = jetstream.New(testfleet.Connect(t, c.nats.url("worker")))
	testfleet.Must(t, err)
	return c
}

func (c *chaos) run(plan chaosPlan) {
	producing, stop := context.WithCancel(c.t.Context())
	var producers sync.WaitGroup
	defer producers.Wait()
	defer stop()
	for i := range 2 * chaosShards {
		producers.Go(func() { c.produce(producing, fmt.Sprint("agent-", i)) })
	}
	producers.Go(func() { c.watchServer(producing) })
	faults := slices.Concat(
		slices.Repeat([]func(){c.killWorker}, plan.workerKills), slices.Repeat([]func(){c.pauseWorker}, plan.pauses),
		slices.Repeat([]func(){c.killLeader}, plan.leaderKills), slices.Repeat([]func(){c.killSender}, plan.senderKills),
		slices.Repeat([]func(){c.cutStore}, plan.outages))
	c.random.Shuffle(len(faults), func(i, j int) { faults[i], faults[j] = faults[j], faults[i] })
	for _, fault := range faults {
		c.pass(1500 * time.Millisecond)
		fault()
		c.reviveWorkers()
		c.checkBound()
	}
	stop()
	producers.Wait()
	for _, sender := range c.senders {
		if status := sender.wait(); status != 0 {
			c.t.Errorf("send exited with status %d", status)
		}
	}
	c.reviveWorkers()

	status := audit(c.t, "--wait", "--nats", c.nats.url("worker"), "--store", c.store.location)
	c.checkServerHasAll()
	for _, worker := range c.workers {
		worker.stop()
	}
	got, err := c.store.totals()
	testfleet.Must(c.t, err)
	if diff := cmp.Diff(c.offered, got); diff != "" {
		c.t.Errorf("totals by host (-sent +stored):\n%s", diff)
	}
	if status.Counted != status.Acknowledged || c.checks < len(faults)/2 || c.answers < len(faults) {
		c.t.Errorf("%+v after %d checks of the store and %d of the server on the way", status.Audit, c.checks, c.answers)
	}
	var logs string
	for _, worker := range c.workers {
		logs += worker.log()
	}
	c.t.Logf("%+v: %d batches counted, %d resends dropped, %d stale commits refused, %d checks of the store and %d of the server on the way",
		plan, status.Counted, status.Resent, strings.Count(logs, "starting over"), c.checks, c.answers)
}

// pass lets up to so much time go by.
func (c *chaos) pass(most time.Duration) { <-time.After(time.Duration(c.random.Int64N(int64(most)))) }

// produce sends as an agent does, and now and then again, cut differently.
func (c *chaos) produce(ctx context.Context, host string) {
	publisher, err := ingest.NewPublisher(ingest.PublisherOptions{NATS: c.nats.url("host"), Patience: 2 * time.Minute})
	if err != nil {
		c.t.Error(err)
		return
	}
	defer publisher.Close()
	const size = 10
	for n, pace := 0, time.Tick(200*time.Millisecond); ctx.Err() == nil; n++ {
		c.mutex.Lock()
		c.offered[host] = testfleet.Exactly(int64(n+1) * size)
		c.mutex.Unlock()
		again := min(n, n%3) * size * 3 / 4
		if err := publisher.Publish(c.t.Context(), testfleet.Batch(host, uint64(n*size-again), again+size, time.Now())); err != nil {
			c.t.Error(err)
			return
		}
		<-pace
	}
}

func (c *chaos) anyWorker() *daemon { return c.workers[c.random.IntN(len(c.workers))] }

func (c *chaos) killWorker() { c.anyWorker().kill() }

// reviveWorkers also restarts those that began while the store was down, and gave up.
func (c *chaos) reviveWorkers() {
	for _, worker := range c.workers {
		if !worker.running() {
			worker.start()
		}
	}
}

func (c *chaos) pauseWorker() {
	worker := c.anyWorker()
	worker.signal(syscall.SIGSTOP)
	<-time.After(2 * chaosLease)
	c.pass(2 * chaosLease)
	worker.signal(syscall.SIGCONT)
}

// killLeader takes in turn the leader of the heads and that of a stream of batches.
func (c *chaos) killLeader() {
	name := []string{"FLEETPROF_HEADS", "FLEETPROF_BATCHES_0"}[c.random.IntN(2)]
	var leader *daemon
	testfleet.Eventually(c.t, name+" has a leader", func() bool {
		if stream, err := c.js.Stream(c.t.Context(), name); err == nil {
			leader = c.nats.servers[stream.CachedInfo().Cluster.Leader]
		}
		return leader != nil
	})
	leader.kill()
	c.pass(3 * time.Second)
	leader.start()
}

// killSender starts a sender, kills it on its way, and starts it again.
func (c *chaos) killSender() {
	host := fmt.Sprint("sender-", len(c.senders)%3)
	c.mutex.Lock()
	c.offered[host] = testfleet.Total{Samples: c.offered[host].Samples + c.capture.Samples, Value: c.offered[host].Value + c.capture.Value}
	c.mutex.Unlock()
	sender := startDaemon(c.t, program(c.t), nil, "send", testenv.Root("examples", "fleet"), "--nats", c.nats.url("host"), "--timeout", "2m",
		"--label", "host="+host, "--label", fmt.Sprint("part=", len(c.senders)))
	c.senders = append(c.senders, sender)
	c.pass(250 * time.Millisecond)
	sender.kill()
	sender.start()
}

func (c *chaos) cutStore() {
	c.store.setDown(true)
	<-time.After(2 * time.Second)
	c.pass(2 * time.Second)
	c.store.setDown(false)
}

// checkBound fails if a host has more in the store than has been offered.
func (c *chaos) checkBound() {
	got, err := c.store.totals()
	if err != nil { // There may be no file yet.
		return
	}
	c.checks++
	c.mutex.Lock()
	offered := maps.Clone(c.offered)
	c.stored = got
	c.mutex.Unlock()
	for host, total := range got {
		// An agent's samples are committed in order, so at any moment they are exactly its first ones.
		if total.Samples > offered[host].Samples || strings.HasPrefix(host, "agent") && total != testfleet.Exactly(total.Samples) {
			c.t.Fatalf("%s has %+v in the store, of %+v offered", host, total, offered[host])
		}
	}
}

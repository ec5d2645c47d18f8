package stages

import (
	"bytes"
	"cmp"
	"context"
	"encoding/binary"
	"encoding/hex"
	"errors"
	"flag"
	"fmt"
	"maps"
	"math/rand/v2"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/nats-io/nats.go"

	"github.com/fleetprof/fleetprof/internal/archive"
	"github.com/fleetprof/fleetprof/internal/queue/ledger"
	"github.com/fleetprof/fleetprof/internal/store"
	"github.com/fleetprof/fleetprof/internal/testkit/testenv"
	"github.com/fleetprof/fleetprof/internal/testkit/testfleet"
	"github.com/fleetprof/fleetprof/schemas/batch"
	"github.com/fleetprof/fleetprof/symbolize"
)

var (
	simulationFaults = flag.Int("simulation.faults", 200, "run simulations of three weeks each until this many faults have fired")
	simulationSeed   = flag.Uint64("simulation.seed", 1, "the seed of the first simulation")
)

// Workers, late data, repair, roll-ups and retention run together, and after every step the totals equal a model's.
func TestSimulation(t *testing.T) {
	testenv.Long(t)
	fired, total, runs := map[string]int{}, 0, uint64(0)
	for ; total < *simulationFaults && !t.Failed(); runs++ {
		t.Run(fmt.Sprint("seed ", *simulationSeed+runs), func(t *testing.T) {
			s := newSimulation(t, *simulationSeed+runs)
			if err := s.run(); err != nil {
				t.Fatalf("%v\nthe last steps:\n%s", err, strings.Join(s.trace[max(0, len(s.trace)-40):], "\n"))
			}
			for kind, count := range s.fired {
				fired[kind], total = fired[kind]+count, total+count
			}
		})
	}
	t.Logf("%d faults in %d simulated weeks: %v", total, 3*runs, fired)
	for _, kind := range []string{"fail", "kill", "stall", "damage", "commit" + inLiveQuery, "kill" + inLiveQuery, "stall" + inLiveQuery} {
		if fired[kind] == 0 {
			t.Errorf("no fault was a %q", kind)
		}
	}
}

// The control: where a job may replace a file that has changed under it, the simulation must notice.
func TestSimulationCatchesTheRepairRace(t *testing.T) {
	testenv.Long(t)
	for seed := range uint64(20) {
		s := newSimulation(t, seed)
		s.unconditional = true
		if err := s.run(); err != nil && strings.Contains(err.Error(), "but must have one of") {
			t.Log(err)
			return
		}
	}
	t.Error("no simulation lost a sample")
}

var simulatedJobs = Jobs{AutoFDO: true, AutoFDOWindow: 2 * day, RetainFor: 4 * day, RetainMinutesFor: 6 * time.Hour, RetainHourlyFor: day, RetainCodeFor: day}

type simulation struct {
	*fleet
	model
	random        *rand.Rand
	clock         time.Time
	unconditional bool
	// partRows is so low in some simulations that every hour and day is cut into parts.
	partRows int64
	// writes makes the time of each file distinct, as a real clock does.
	writes atomic.Int64

	idle, started []*simulatedProcess
	ordinals      map[string]uint64
	sent          []*batch.Batch
	// template is a real binary. A release is a copy with another build ID, and symbols come for the first so many.
	template, templateID  []byte
	releases, withSymbols int
	// damaged holds the content of each damaged file that is still in place.
	damaged      map[string][]byte
	damagedDates map[string]bool

	// stalls is how many processes are stalled, each inside a step that the next interrupts.
	stalls    int
	calm      bool
	fired     map[string]int
	trace     []string
	violation error
}

func newSimulation(t *testing.T, seed uint64) *simulation {
	s := &simulation{
		fleet: newFleet(t, ledger.Settings{Embedded: true, Shards: 2}), model: model{histories: map[hostDay]*history{}},
		random: rand.New(rand.NewPCG(seed, 0)), clock: time.Now().UTC().Truncate(day).Add(-60 * day), releases: 1,
		partRows: int64(seed % 2),
		ordinals: map[string]uint64{}, damaged: map[string][]byte{}, damagedDates: map[string]bool{}, fired: map[string]int{},
	}
	var err error
	s.template, err = os.ReadFile(testenv.Root("examples", "fleet", "x86-64", "gateway"))
	testfleet.Must(t, err)
	s.templateID = s.template[bytes.Index(s.template, []byte("\x03\x00\x00\x00GNU\x00"))+8:][:20]
	return s
}

func (s *simulation) run() error {
	for end := s.clock.Add(21 * day); s.clock.Before(end) && s.violation == nil; {
		s.clock = s.clock.Add(time.Duration(s.random.Int64N(int64(4 * time.Hour))))
		s.step(time.Time{})
	}
	if s.violation == nil {
		s.recover()
	}
	return s.violation
}

func (s *simulation) note(format string, args ...any) {
	s.trace = append(s.trace, s.clock.Format("01-02 15:04 ")+strings.Repeat("    ", s.stalls)+fmt.Sprintf(format, args...))
}

func (s *simulation) require(err error) { s.violation = cmp.Or(s.violation, err) }

// step does one thing. Data is sent for the given date, unless that is zero.
func (s *simulation) step(date time.Time) {
	switch roll := s.random.IntN(100); {
	case roll < 35:
		s.sendSome(date)
		s.commit()
	case roll < 42:
		s.sendSome(date)
	case roll < 58:
		s.job("upkeep")
	case roll < 68:
		s.job("retention")
	case roll < 80:
		s.release()
		s.job("upkeep")
	case roll < 84:
		s.job("pprof")
	case roll < 86:
		s.job("afdo")
	case roll < 89 || s.stalls > 0:
		s.query()
	case roll < 96:
		s.liveQuery()
	default:
		s.damage()
	}
}

// overtake is what the rest of the fleet does while one process stalls, mostly to the date that it has in hand.
func (s *simulation) overtake(key string) {
	date, _ := time.Parse(time.DateOnly, regexp.MustCompile(`\d{4}-\d\d-\d\d`).FindString(key))
	s.stalls++
	defer func() { s.stalls-- }()
	s.sendSome(date)
	s.commit()
	if s.random.IntN(3) > 0 {
		s.job("upkeep")
	}
	s.step(date)
}

func (s *simulation) buildID(release int) []byte {
	return binary.BigEndian.AppendUint32(slices.Clone(s.templateID[:16]), uint32(release))
}

// sendSome sends fresh and late batches, from agents and from files, and some again.
func (s *simulation) sendSome(date time.Time) {
	for range 1 + s.random.IntN(3) {
		at := s.clock
		if !date.IsZero() {
			at = date.Add(time.Duration(s.random.Int64N(int64(day))))
		} else if s.random.IntN(3) == 0 {
			at = at.Add(-time.Duration(s.random.Int64N(int64(5 * day))))
		}
		host, count := fmt.Sprint("host-", s.random.IntN(4)), 1+s.random.IntN(5)
		b := testfleet.Batch(host, s.ordinals[host], count, at)
		if s.random.IntN(4) == 0 {
			b.FromFile, b.Last, b.FirstOrdinal = true, true, 0
			binary.BigEndian.PutUint64(b.Producer[8:], uint64(len(s.sent))) // The first byte keeps it on its host's shard.
		} else {
			s.ordinals[host] += uint64(count)
		}
		b.Series[0].Service = fmt.Sprint("service-", s.random.IntN(3))
		b.Binaries = []*batch.Binary{{Path: "/bin/gateway", BuildId: hex.EncodeToString(s.buildID(s.releases - 1))}}
		b.Locations = []*batch.Location{{Binary: new(uint32(0)), Address: 0x401380 + uint64(s.random.IntN(8)), ElfAddress: true}}
		sum := testfleet.Total{Samples: int64(count)}
		for i := range b.Samples.Values {
			b.Samples.Values[i] = 1 + s.random.Int64N(1<<40)
			sum.Value += b.Samples.Values[i]
		}
		s.model.send(hostDay{host, at.Format(time.DateOnly)}, sum)
		s.note("%s sends %v for %s", host, sum, at.Format(time.DateTime))
		s.sent = append(s.sent, b)
		s.require(s.publisher.Publish(s.t.Context(), b))
	}
	if s.random.IntN(3) == 0 {
		s.require(s.publisher.Publish(s.t.Context(), s.sent[max(0, len(s.sent)-1-s.random.IntN(30))]))
	}
}

// release starts a new release, and stores the symbols of the last one, whose samples are in the archive without names.
func (s *simulation) release() {
	for ; s.withSymbols < s.releases; s.withSymbols++ {
		path := filepath.Join(s.t.TempDir(), "gateway")
		s.require(os.WriteFile(path, bytes.Replace(s.template, s.templateID, s.buildID(s.withSymbols), 1), 0o600))
		bucket := &faultyStore{Folder: s.bucket, intercept: func(storeCall) error { return nil }, now: func() time.Time { return s.clock }}
		_, err := symbolize.Add(s.t.Context(), bucket, symbolize.Source{Path: path})
		s.require(err)
		// A process remembers an absent file for two seconds of real time, which here would be days.
		for _, p := range s.started {
			p.options.Symbolizer.Forget(hex.EncodeToString(s.buildID(s.withSymbols)))
		}
	}
	s.releases++
	s.clock = s.clock.Add(10 * time.Minute)
}

func (s *simulation) commit() {
	for shard := range s.ledger.Shards() {
		s.act(fmt.Sprint("commit of shard ", shard), func(p *simulatedProcess) error { return p.workOn(ended(), shard) })
	}
}

func (s *simulation) job(name string) {
	if name == "retention" {
		s.expiredBefore = s.clock.Add(-simulatedJobs.RetainFor).Format(time.DateOnly)
	}
	s.act(name, func(p *simulatedProcess) error {
		runner := p.jobRunner()
		runner.PartRows = s.partRows
		return runOnce(s.t.Context(), runner, name)
	})
}

// query reads the store alone. Whatever happens meanwhile, it fails or it is right.
func (s *simulation) query() {
	request, before := archive.Request{ByMinute: s.random.IntN(2) == 0}, s.progress(false)
	s.act("query", func(p *simulatedProcess) error {
		return archive.Recovering(s.t.Context(), p.bucket, func() error {
			got, err := readTotals(s.t.Context(), p.bucket, request)
			if err == nil {
				s.require(s.checkAnswer(got, before))
			}
			return err
		})
	})
}

// damage spoils a file. From then on the model does without the rows that no other file holds.
func (s *simulation) damage() {
	keys := slices.Concat(s.keys("samples/"), s.keys("hourly/"), s.keys("daily/"), s.keys("code/"), s.keys("code_hourly/"), s.keys(archive.IndexFolder))
	// A commit that is not finished may be made again for a lost file, which the model cannot foresee.
	if len(keys) == 0 || !s.status().Visible() {
		return
	}
	key := keys[s.random.IntN(len(keys))]
	before := s.soundTotals(archive.Request{})
	content, err := store.Read(s.t.Context(), s.bucket, key)
	s.require(err)
	if archive.IsTableFile(key) && bytes.HasSuffix(content, []byte("PAR1")) && len(content) > 100 && s.random.IntN(2) == 0 {
		clear(content[4 : len(content)-8-int(binary.LittleEndian.Uint32(content[len(content)-8:]))]) // The footer stays sound.
	} else {
		content = content[:s.random.IntN(len(content)+1)/2]
	}
	s.require(os.WriteFile(s.bucket.Location(key), content, 0o600))
	s.damaged[key], s.damagedDates[filepath.Base(filepath.Dir(key))] = content, true
	s.destroy(before, s.soundTotals(archive.Request{}))
	s.fired["damage"]++
	s.note("%s is damaged", key)
}

// soundTotals reads the store without its damaged files, and without those below some folders.
func (s *simulation) soundTotals(request archive.Request, without ...string) totals {
	return s.soundTotalsUnder(s.t.Context(), request, without...)
}

func (s *simulation) soundTotalsUnder(ctx context.Context, request archive.Request, without ...string) totals {
	maps.DeleteFunc(s.damaged, func(key string, content []byte) bool {
		now, err := os.ReadFile(s.bucket.Location(key))
		return err != nil || !bytes.Equal(now, content)
	})
	got, err := readTotals(ctx, partialStore{s.bucket, func(key string) bool {
		_, damaged := s.damaged[key]
		return damaged || slices.ContainsFunc(without, func(folder string) bool { return strings.HasPrefix(key, folder) })
	}}, request)
	s.require(err)
	return got
}

// checkStore holds the store against the model as a query reads it, and in turn, as plain globs and AutoFDO do.
func (s *simulation) checkStore() {
	s.require(s.check(s.soundTotals(archive.Request{ByMinute: len(s.trace)%2 == 0}), s.progress(false), allDates))
	switch len(s.trace) % 8 {
	case 0, 4:
		recent := s.clock.Add(-simulatedJobs.RetainMinutesFor).Truncate(day).Add(day)
		s.require(s.check(s.soundTotals(archive.Request{From: recent}, "hourly/", "daily/"), s.progress(false), func(date string) bool {
			return date >= recent.Format(time.DateOnly) && !s.damagedDates["date="+date]
		}))
	case 1:
		s.require(s.checkNoneDoubled(s.soundTotals(archive.Request{Table: archive.Hourly})))
	case 2:
		s.require(s.checkNoneDoubled(s.soundTotals(archive.Request{Table: archive.Daily})))
	case 3:
		s.require(s.checkNoneDoubled(s.soundTotals(archive.Request{Table: archive.Code})))
	}
}

// recover ends the faults. Then every job must succeed, and all that was sent must be there, with its names.
func (s *simulation) recover() {
	s.calm = true
	s.commit()
	s.release()
	for _, name := range []string{"upkeep", "upkeep", "retention", "pprof", "afdo"} {
		s.job(name)
	}
	s.query()
	got := s.soundTotals(archive.Request{})
	s.require(s.check(got, s.progress(true), allDates))
	undamaged := func(date string) bool { return !s.damagedDates["date="+date] }
	s.require(s.check(s.soundTotals(archive.Request{Table: archive.Code}), s.progress(true), undamaged))
	s.require(s.check(s.soundTotals(archive.Request{Table: archive.Daily}), s.progress(true), func(date string) bool {
		return undamaged(date) && date < s.clock.Add(-time.Hour).Format(time.DateOnly)
	}))
	for at := range got {
		if at.date < s.expiredBefore {
			s.require(fmt.Errorf("retention has left %v", at))
		}
	}
	if status := s.status(); !status.Balanced || !status.Drained() || status.Rejected > 0 {
		s.require(fmt.Errorf("the audit is %+v", status.Audit))
	}
	var missing archive.MissingReport
	s.require(archive.Recovering(s.t.Context(), s.bucket, func() (err error) {
		missing, err = archive.FindMissing(s.t.Context(), s.bucket, archive.Request{})
		return err
	}))
	if len(missing.Binaries) > 0 {
		s.require(fmt.Errorf("repair has left %+v", missing.Binaries))
	}
}

// simulatedProcess is a worker with a store and a connection of its own.
type simulatedProcess struct {
	*Worker
	conn *nats.Conn

	// mutex is held while the process stalls, so that all its goroutines do.
	mutex sync.Mutex
	// fault is what the current step has coming, and random picks the call.
	fault         string
	random        *rand.Rand
	faulted, dead bool
	// aim, if set, is the only folder whose calls the fault may hit. Otherwise most would be spent before any file is touched.
	aim       string
	readsOnly bool
	// event happens at a call that callsBeforeEvent counts down to.
	event            func(storeCall)
	callsBeforeEvent int
}

// act lets an idle process, or a new one, do one piece of work. Without a fault it must succeed.
func (s *simulation) act(name string, work func(*simulatedProcess) error) {
	if s.violation != nil {
		return
	}
	if len(s.idle) == 0 {
		s.idle = append(s.idle, s.startProcess())
	}
	i := s.random.IntN(len(s.idle))
	p := s.idle[i]
	s.idle = slices.Delete(s.idle, i, i+1)
	p.fault, p.faulted, p.random = "", false, rand.New(rand.NewPCG(s.random.Uint64(), 0))
	if roll := s.random.IntN(10); !s.calm && roll < 8 && s.stalls < 2 && (s.stalls == 0 || roll%3 == 0) {
		p.fault = []string{"fail", "fail", "fail", "kill", "kill", "stall", "stall", "stall"}[s.random.IntN(8)]
	}
	if p.aim = ""; name == "upkeep" || name == "query" {
		p.aim = []string{"", "daily", "daily", "daily", "hourly", "hourly", "samples", "_index"}[s.random.IntN(8)]
	}
	p.readsOnly = name == "query"
	s.note("%s", name)
	// A worker that holds a tally beside this one may win the shard's head.
	if err := work(p); err != nil && !p.faulted && (s.stalls == 0 || !errors.Is(err, ledger.ErrConflict)) {
		s.require(fmt.Errorf("%s failed with no fault: %w", name, err))
	}
	if p.fault = ""; p.dead {
		p.options.Symbolizer.Close()
	} else {
		s.idle = append(s.idle, p)
	}
	s.checkStore()
}

func (s *simulation) startProcess() *simulatedProcess {
	p := &simulatedProcess{conn: testfleet.Connect(s.t, s.url)}
	now := func() time.Time { return s.clock.Add(time.Duration(s.writes.Add(1))) }
	bucket := &faultyStore{s.bucket, func(call storeCall) error { return s.intercept(p, call) }, now, s.unconditional}
	var err error
	p.Worker, err = s.worker(bucket, WorkerOptions{NATS: p.conn, Jobs: &simulatedJobs, StopOnError: true})
	testfleet.Must(s.t, err)
	p.now, s.started = func() time.Time { return s.clock }, append(s.started, p)
	return p
}

// intercept fires a process's fault at one of its calls, most likely at one that changes a table.
func (s *simulation) intercept(p *simulatedProcess, call storeCall) error {
	p.mutex.Lock()
	defer p.mutex.Unlock()
	if p.dead {
		return errInjected
	}
	if p.callsBeforeEvent--; p.callsBeforeEvent == 0 {
		p.event(call)
	}
	table, _, _ := strings.Cut(call.key, "/")
	odds := map[string]int{"read": 600, "open": 80, "list": 80, "stat": 40}[call.verb]
	if odds == 0 {
		odds = cmp.Or(map[string]int{"daily": 2, "hourly": 5, "samples": 6}[table], 15)
	}
	if p.readsOnly {
		odds = odds/20 + 1
	}
	// Dying again and again while one batch is in hand would rightly set that batch aside.
	inBatch := table == "symbols" || table == "_seen"
	if p.fault == "" || p.aim != "" && p.aim != table || p.random.IntN(odds) > 0 || p.fault == "kill" && inBatch {
		return nil
	}
	fault := p.fault
	p.fault, p.faulted = "", true
	s.fired[fault]++
	s.note("  %s at %+v", fault, call)
	switch fault {
	case "stall":
		s.overtake(call.key)
		return nil
	case "kill":
		p.dead = true
		p.conn.Close()
	}
	return errInjected
}

package jobs

import (
	"cmp"
	"context"
	"errors"
	"maps"
	"slices"
	"sync"
	"time"

	"github.com/fleetprof/fleetprof/internal/archive"
	"github.com/fleetprof/fleetprof/internal/archive/maintain"
	"github.com/fleetprof/fleetprof/symbolize"
)

const (
	// olderDatesAtOnce bounds the dates before yesterday whose upkeep runs side by side. Recent ones never wait for them.
	olderDatesAtOnce = 4
	// A date rests this many times as long as planning it took, since every commit makes today due again.
	dateRestFactor = 20
)

var keptTables = []archive.Table{archive.Samples, archive.Code}

// tableDate is the unit of upkeep.
type tableDate struct {
	table archive.Table
	date  time.Time
}

type dateState struct {
	health
	// wanted says that the date may have work, which begins no sooner than notBefore.
	wanted    bool
	notBefore time.Time
	running   bool
	// buildIDs are those for which new symbols would matter.
	buildIDs []string
}

// dateUpkeep decides when each date is looked at. It remembers only what spares work: a new leader looks at every date.
type dateUpkeep struct {
	*Leader
	wake chan struct{}

	// commits and sweptHour belong to watchCommits, and symbolFiles to watchSymbols.
	commits     *progress
	sweptHour   time.Time
	symbolFiles map[string]time.Time

	mutex sync.Mutex
	dates map[tableDate]*dateState
	// symbols is replaced, never changed.
	symbols     map[string]time.Time
	namedBefore time.Time
}

func newDateUpkeep(l *Leader) *dateUpkeep {
	return &dateUpkeep{Leader: l, wake: make(chan struct{}, 1), commits: &progress{Commits: map[int]uint64{}}, dates: map[tableDate]*dateState{}}
}

// commitLag is how long after its time a sample that came at once is in a commit file.
func (r *Runner) commitLag() time.Duration { return r.Flush + time.Minute }

func (u *dateUpkeep) want(table archive.Table, dates ...time.Time) {
	u.mutex.Lock()
	defer u.mutex.Unlock()
	for _, date := range dates {
		at := tableDate{table, date.UTC().Truncate(day)}
		if u.dates[at] == nil {
			u.dates[at] = new(dateState)
		}
		u.dates[at].wanted = true
	}
	u.signal()
}

func (u *dateUpkeep) signal() {
	select {
	case u.wake <- struct{}{}:
	default:
	}
}

// watchCommits wants the dates that have gained files. Once an hour, as an hour closes, it wants
// them all, which also finds what retention has come to and what was done to the store by hand.
func (u *dateUpkeep) watchCommits(ctx context.Context) error {
	hours, err := u.newHours(ctx, u.commits)
	closed := u.Now().Add(-u.commitLag()).Truncate(time.Hour)
	for _, table := range keptTables {
		if !closed.Equal(u.sweptHour) {
			dates, failure := archive.Dates(ctx, u.Bucket, table.WithRollUps()...)
			u.want(table, dates...)
			err = errors.Join(err, failure)
		}
		u.want(table, hours...)
	}
	if err == nil {
		u.sweptHour = closed
	}
	return err
}

// watchSymbols wants the dates that lack names in a binary which has gained a symbol file.
func (u *dateUpkeep) watchSymbols(ctx context.Context) error {
	stored, err := symbolize.List(ctx, u.Bucket)
	if err != nil {
		return err
	}
	// The first release went through the whole archive for every symbol file, and noted how far it had got.
	firstRelease, err := u.loadProgress(ctx, "repair")
	if err != nil {
		return err
	}
	u.mutex.Lock()
	defer u.mutex.Unlock()
	files, symbols, gained := map[string]time.Time{}, maps.Clone(u.symbols), map[string]bool{}
	if symbols == nil {
		symbols = map[string]time.Time{}
	}
	for _, file := range stored {
		if files[file.Key] = file.Modified; file.Modified.Equal(u.symbolFiles[file.Key]) {
			continue
		}
		arrived := file.Modified
		if u.symbolFiles != nil { // On S3 a file bears the time at which its upload began.
			arrived = latest(arrived, u.Now())
		}
		symbols[file.BuildID], gained[file.BuildID] = latest(symbols[file.BuildID], arrived), true
	}
	u.symbolFiles, u.symbols, u.namedBefore = files, symbols, firstRelease.Time
	for at, state := range u.dates {
		// A pass that is under way has the old symbols, and may be about to meet these build IDs.
		unseen := state.running && at.table == archive.Samples && len(gained) > 0
		state.wanted = state.wanted || unseen || slices.ContainsFunc(state.buildIDs, func(id string) bool { return gained[id] })
	}
	u.signal()
	return nil
}

func latest(a, b time.Time) time.Time {
	if a.After(b) {
		return a
	}
	return b
}

// run starts the upkeep of each date when it is due, until ctx ends.
func (u *dateUpkeep) run(ctx context.Context) {
	var running sync.WaitGroup
	defer running.Wait()
	tick := time.NewTicker(time.Second)
	defer tick.Stop()
	for {
		for _, keepUp := range u.DueUpkeep(olderDatesAtOnce) {
			running.Go(func() {
				_ = keepUp(ctx) // It is logged, and recorded as an incident.
				u.signal()
			})
		}
		select {
		case <-u.wake:
		case <-tick.C:
		case <-ctx.Done():
			return
		}
	}
}

// DueUpkeep returns the upkeep of each date that is due, of which only so many are before yesterday. Each must be run.
func (l *Leader) DueUpkeep(olderAtOnce int) (upkeep []func(context.Context) error) {
	for _, at := range l.dates.takeDue(olderAtOnce) {
		upkeep = append(upkeep, func(ctx context.Context) error { return l.dates.keepUp(ctx, at) })
	}
	return upkeep
}

// takeDue marks the dates that are due as running, newest first.
func (u *dateUpkeep) takeDue(olderAtOnce int) (due []tableDate) {
	u.mutex.Lock()
	defer u.mutex.Unlock()
	yesterday := u.Now().Add(-day).Truncate(day)
	for at, state := range u.dates {
		if state.running && at.date.Before(yesterday) {
			olderAtOnce--
		} else if state.wanted && !state.running && !time.Now().Before(state.notBefore) {
			due = append(due, at)
		}
	}
	slices.SortFunc(due, func(a, b tableDate) int { return cmp.Or(b.date.Compare(a.date), cmp.Compare(b.table, a.table)) })
	if older := slices.IndexFunc(due, func(at tableDate) bool { return at.date.Before(yesterday) }); older >= 0 {
		due = due[:older+min(len(due)-older, max(olderAtOnce, 0))]
	}
	for _, at := range due {
		u.dates[at].wanted, u.dates[at].running = false, true
	}
	return due
}

// keepUp brings a date that has been taken up to date, and decides when it may be looked at again.
func (u *dateUpkeep) keepUp(ctx context.Context, at tableDate) error {
	u.mutex.Lock()
	state := u.dates[at]
	policy := maintain.Policy{CommitLag: u.commitLag(), Retention: u.retention(), Symbols: u.symbols, NamedBefore: u.namedBefore, PartRows: u.PartRows}
	u.mutex.Unlock()
	policy.Now = u.cautiousNow(ctx)

	started, delegated := time.Now(), time.Duration(0)
	outcome, err := func() (_ maintain.Outcome, err error) {
		defer catchPanic(&err)
		return policy.KeepUp(ctx, u.Bucket, at.table, at.date, func(ctx context.Context, planned []maintain.Task) error {
			defer func(since time.Time) { delegated += time.Since(since) }(time.Now())
			tasks := make([]Task, len(planned))
			for i := range planned {
				tasks[i].Upkeep = &planned[i]
			}
			return cmp.Or(u.execute(ctx, tasks)...)
		})
	}()
	if ctx.Err() == nil {
		u.recordOutcome(ctx, "upkeep of "+at.table.Folder(at.date), &state.health, err)
	}

	u.mutex.Lock()
	defer u.mutex.Unlock()
	rest := max(min(dateRestFactor*(time.Since(started)-delegated), time.Minute), state.retryAfter())
	if !outcome.Again.IsZero() && !state.wanted {
		rest = max(rest, outcome.Again.Sub(u.Now()))
	}
	state.running, state.notBefore, state.buildIDs = false, time.Now().Add(rest), outcome.BuildIDs
	state.wanted = state.wanted || err != nil || !outcome.Again.IsZero()
	return err
}

package agent

import (
	"cmp"
	"io"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"sync"
	"time"

	"github.com/fleetprof/fleetprof/ingest/internal/procfs"
	"github.com/fleetprof/fleetprof/ingest/internal/spool"
	"github.com/fleetprof/fleetprof/ingest/internal/transient"
	"github.com/fleetprof/fleetprof/internal/elfimage/buildid"
	"github.com/fleetprof/fleetprof/internal/publish"
	"github.com/fleetprof/fleetprof/schemas/batch"
)

const (
	// maxPending bounds the files that are held open through an outage.
	maxPending = 512
	// assumeStoredFor is how long we believe that the store has a binary.
	assumeStoredFor = time.Hour
	// inboxTime is how long after an upload batches still ask workers to wait for it.
	inboxTime = 10 * time.Minute
	// awaitWithin is how soon a binary must be due for batches to wait for it: half of what workers wait by default.
	awaitWithin = 5 * time.Minute
	// A binary that waits for the budget is given up when it has had no sample for forgetAfter,
	// or when maxWaiting others come before it. Holding a deleted file open keeps its space in use.
	forgetAfter = 15 * time.Minute
	maxWaiting  = 128
)

// uploads holds the binaries that the fleet may lack, from their first sample until it has answered.
type uploads struct {
	spool *spool.Spool

	// saving is held while files are copied, so that none is closed meanwhile.
	saving  sync.Mutex
	mutex   sync.Mutex
	pending []*upload
	settled map[string]settled
	budget  *budget
}

type upload struct {
	buildID, name string
	// path opens the content: the spool's copy, or file while that is held.
	path string
	file *os.File
	// size counts the debug file too.
	size int64

	// batches counts those that point into it, and sampled is the time of the last.
	batches int
	sampled time.Time
	// missingInStore says that the store has been asked, and does not have it.
	missingInStore bool
	// awaited says that a batch has told the workers to wait for this upload.
	awaited bool
	// faults counts the times that reading it failed. Only the sender uses it.
	faults int
}

func newUpload(buildID, name, path string, file *os.File) *upload {
	p := &upload{buildID: buildID, name: name, path: path, file: file, sampled: time.Now()}
	for _, path := range []string{path, p.debugPath()} {
		if info, err := os.Stat(path); err == nil {
			p.size += info.Size()
		}
	}
	return p
}

func (p *upload) debugPath() string {
	id := buildid.Shared(p.buildID)
	split := min(len(id), 2)
	return filepath.Join("/usr/lib/debug/.build-id", id[:split], id[split:]+".debug")
}

// byPriority puts first the binary that the most batches need for its size,
// so a service comes before a short-lived test program.
func byPriority(a, b *upload) int {
	return cmp.Compare(a.size*int64(max(b.batches, 1)), b.size*int64(max(a.batches, 1)))
}

type settled struct {
	at   time.Time
	sent bool
}

func newUploads(queue *spool.Spool) *uploads {
	u := &uploads{spool: queue, settled: map[string]settled{}, budget: newBudget()}
	for _, kept := range queue.Binaries() {
		u.pending = append(u.pending, newUpload(kept.BuildID, kept.Name, kept.Path, nil))
	}
	return u
}

func (u *uploads) isPending(buildID string) bool {
	return slices.ContainsFunc(u.pending, func(p *upload) bool { return p.buildID == buildID })
}

func (u *uploads) wants(buildID string) bool {
	u.mutex.Lock()
	defer u.mutex.Unlock()
	return !u.isPending(buildID) && time.Since(u.settled[buildID].at) > assumeStoredFor
}

func (u *uploads) add(buildID, name string, file *os.File) {
	if !u.wants(buildID) {
		file.Close()
		return
	}
	u.mutex.Lock()
	defer u.mutex.Unlock()
	if len(u.pending) >= maxPending { // The sampler offers it again within hours.
		file.Close()
		return
	}
	u.pending = append(u.pending, newUpload(buildID, filepath.Base(name), procfs.Path(file), file))
}

// mark makes a batch wait for the binaries that are on their way. It does not wait
// for one that the budget will hold up, which would only delay the batch's other samples.
func (u *uploads) mark(b *batch.Batch) {
	u.mutex.Lock()
	defer u.mutex.Unlock()
	inBatch := map[string]bool{}
	for _, binary := range b.Binaries {
		inBatch[binary.BuildId] = true
	}
	for _, p := range u.pending {
		if inBatch[p.buildID] {
			p.batches, p.sampled = p.batches+1, time.Now()
		}
	}
	slices.SortStableFunc(u.pending, byPriority)
	u.budget.refill()
	due, forecast := map[string]bool{}, u.budget.after(awaitWithin)
	for _, p := range u.pending {
		if !p.awaited && !forecast.affords(p.size) {
			continue
		}
		forecast.take(forecast.cost(p.size))
		due[p.buildID] = true
		p.awaited = p.awaited || inBatch[p.buildID]
	}
	for _, binary := range b.Binaries {
		last := u.settled[binary.BuildId]
		mayBeInInbox := last.sent && time.Since(last.at) < inboxTime
		binary.Uploading = due[binary.BuildId] || mayBeInInbox
	}
}

// step is what to do next about a binary.
type step int

const (
	stepNone step = iota
	stepSend
	stepAsk
	stepForget
)

// next picks a binary and its step. With closing, those that batches wait for go whatever they cost.
func (u *uploads) next(closing bool) (*upload, step) {
	u.mutex.Lock()
	defer u.mutex.Unlock()
	u.budget.refill()
	slices.SortStableFunc(u.pending, byPriority)
	// While workers wait for an upload, the budget is reserved for it.
	saving := slices.ContainsFunc(u.pending, func(p *upload) bool { return p.awaited && p.missingInStore })
	for i, p := range u.pending {
		withinBudget := u.budget.affords(p.size) && (p.awaited || !saving)
		switch {
		case withinBudget, p.awaited && closing:
			return p, stepSend
		case !p.missingInStore:
			return p, stepAsk
		case i >= maxWaiting || time.Since(p.sampled) > forgetAfter:
			return p, stepForget
		}
	}
	return nil, stepNone
}

func (u *uploads) waiting() bool {
	u.mutex.Lock()
	defer u.mutex.Unlock()
	return len(u.pending) > 0
}

func (u *uploads) noteLacked(p *upload) {
	u.mutex.Lock()
	defer u.mutex.Unlock()
	p.missingInStore = true
}

// charge pays for an upload; see [budget.charge].
func (u *uploads) charge(p *upload, since time.Duration) {
	u.mutex.Lock()
	defer u.mutex.Unlock()
	u.budget.charge(p.size, since)
}

// files returns the binary and, if this host has it installed, its debug file.
func (u *uploads) files(p *upload) []publish.SymbolFile {
	files := []publish.SymbolFile{{BuildID: p.buildID, Name: p.name, Open: func() (io.ReadCloser, error) {
		u.mutex.Lock()
		defer u.mutex.Unlock()
		return os.Open(p.path)
	}}}
	debug := p.debugPath()
	if info, err := os.Stat(debug); err == nil && info.Mode().IsRegular() || transient.Is(err) {
		files = append(files, publish.SymbolFile{BuildID: p.buildID, Name: p.name + ".debug", Kind: "debug", Open: func() (io.ReadCloser, error) { return os.Open(debug) }})
	}
	return files
}

func (u *uploads) done(p *upload, sent bool) {
	u.mutex.Lock()
	maps.DeleteFunc(u.settled, func(_ string, s settled) bool { return time.Since(s.at) > assumeStoredFor })
	u.settled[p.buildID] = settled{time.Now(), sent}
	u.mutex.Unlock()
	u.forget(p)
}

// forget lets go of a binary. Unless the fleet has answered for it, it is taken again when it is next offered.
func (u *uploads) forget(p *upload) {
	u.saving.Lock()
	defer u.saving.Unlock()
	u.mutex.Lock()
	defer u.mutex.Unlock()
	if p.file != nil {
		p.file.Close()
	}
	u.spool.Release(p.buildID)
	u.pending = slices.DeleteFunc(u.pending, func(other *upload) bool { return other == p })
}

// save copies the files that are held open into the spool, as far as they fit.
func (u *uploads) save() {
	u.saving.Lock()
	defer u.saving.Unlock()
	u.mutex.Lock()
	pending := slices.Clone(u.pending)
	u.mutex.Unlock()
	for _, p := range pending {
		if p.file == nil {
			continue
		}
		if kept, ok := u.spool.Keep(p.buildID, p.name, p.file); ok {
			u.mutex.Lock()
			p.file.Close()
			p.path, p.file = kept.Path, nil
			u.mutex.Unlock()
		}
	}
}

func (u *uploads) close() {
	for _, p := range u.pending {
		if p.file != nil {
			p.file.Close()
		}
	}
}

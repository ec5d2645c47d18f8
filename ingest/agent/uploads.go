package agent

import (
	"io"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"sync"
	"time"

	"github.com/fleetprof/fleetprof/ingest/internal/procfs"
	"github.com/fleetprof/fleetprof/ingest/internal/spool"
	"github.com/fleetprof/fleetprof/internal/publish"
	"github.com/fleetprof/fleetprof/schemas/batch"
)

const (
	// maxPending bounds the files that are held open through an outage.
	maxPending = 512
	// settledFor is how long we believe that the store has a binary.
	settledFor = time.Hour
	// inboxTime is how long after an upload batches still ask workers to wait for it.
	inboxTime = 10 * time.Minute
)

// uploads holds the binaries that the fleet may lack, from their first sample until it has answered.
type uploads struct {
	spool *spool.Spool

	// saving is held while files are copied, so that none is closed meanwhile.
	saving  sync.Mutex
	mutex   sync.Mutex
	pending []*upload
	settled map[string]settled
}

type upload struct {
	buildID, name string
	// path opens the content: the spool's copy, or file while that is held.
	path string
	file *os.File
}

type settled struct {
	at   time.Time
	sent bool
}

func newUploads(queue *spool.Spool) *uploads {
	u := &uploads{spool: queue, settled: map[string]settled{}}
	for _, kept := range queue.Binaries() {
		u.pending = append(u.pending, &upload{buildID: kept.BuildID, name: kept.Name, path: kept.Path})
	}
	return u
}

func (u *uploads) isPending(buildID string) bool {
	return slices.ContainsFunc(u.pending, func(p *upload) bool { return p.buildID == buildID })
}

func (u *uploads) wants(buildID string) bool {
	u.mutex.Lock()
	defer u.mutex.Unlock()
	return !u.isPending(buildID) && time.Since(u.settled[buildID].at) > settledFor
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
	u.pending = append(u.pending, &upload{buildID, filepath.Base(name), procfs.Path(file), file})
}

// mark makes a batch wait for the binaries that are on their way.
func (u *uploads) mark(b *batch.Batch) {
	u.mutex.Lock()
	defer u.mutex.Unlock()
	for _, binary := range b.Binaries {
		last := u.settled[binary.BuildId]
		binary.Uploading = u.isPending(binary.BuildId) || last.sent && time.Since(last.at) < inboxTime
	}
}

func (u *uploads) next() *upload {
	u.mutex.Lock()
	defer u.mutex.Unlock()
	if len(u.pending) == 0 {
		return nil
	}
	return u.pending[0]
}

// files returns the binary and, if this host has it installed, its debug file.
func (u *uploads) files(p *upload) []publish.SymbolFile {
	files := []publish.SymbolFile{{BuildID: p.buildID, Name: p.name, Open: func() (io.ReadCloser, error) {
		u.mutex.Lock()
		defer u.mutex.Unlock()
		return os.Open(p.path)
	}}}
	debug := filepath.Join("/usr/lib/debug/.build-id", p.buildID[:min(len(p.buildID), 2)], p.buildID[min(len(p.buildID), 2):]+".debug")
	if info, err := os.Stat(debug); err == nil && info.Mode().IsRegular() {
		files = append(files, publish.SymbolFile{BuildID: p.buildID, Name: p.name + ".debug", Kind: "debug", Open: func() (io.ReadCloser, error) { return os.Open(debug) }})
	}
	return files
}

func (u *uploads) done(p *upload, sent bool) {
	u.saving.Lock()
	defer u.saving.Unlock()
	u.mutex.Lock()
	defer u.mutex.Unlock()
	if p.file != nil {
		p.file.Close()
	}
	u.spool.Release(p.buildID)
	u.pending = slices.DeleteFunc(u.pending, func(other *upload) bool { return other == p })
	maps.DeleteFunc(u.settled, func(_ string, s settled) bool { return time.Since(s.at) > settledFor })
	u.settled[p.buildID] = settled{time.Now(), sent}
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

package symbolize

import (
	"container/list"
	"context"
	"errors"
	"fmt"
	"os"
	"slices"
	"sync"
	"time"

	"github.com/fleetprof/fleetprof/internal/store"
	"github.com/fleetprof/fleetprof/internal/store/storeurl"
	"github.com/fleetprof/fleetprof/symbolize/internal/cache"
	"github.com/fleetprof/fleetprof/symbolize/internal/debuginfod"
)

const (
	defaultCacheBytes = 10 << 30
	// Modules in use stay open beyond maxOpenModules. Each costs a few mappings and no descriptor.
	maxOpenModules = 1024
	maxAnswers     = 16 * maxOpenModules
	// storeInterval is how soon a file that arrives in the store is noticed.
	storeInterval = 2 * time.Second
	// searchInterval is how soon the other places are searched again for what a module lacks.
	searchInterval = time.Minute
	// maxReopenings bounds the searches of one call, for files that are written all the time.
	maxReopenings = 4
)

// Options says where a [Symbolizer] looks.
type Options struct {
	// Paths are files and folders, searched at any depth.
	Paths []string
	// Store holds the symbol store. It may be nil. Files of a remote store are fetched into the cache.
	Store Bucket
	// Cache is the folder for indexes and fetched files. If it is empty, nothing outlasts the Symbolizer.
	Cache string
	// CacheBytes bounds the cache. Zero means 10 GiB.
	CacheBytes int64
	// Local also tries the mapped path itself, the system's debug folder and perf's build-ID cache.
	Local bool
	// DebuginfodURLs are the servers to ask for what is still lacking.
	DebuginfodURLs []string
}

// Bucket is the place where a store's objects are kept. Get one from [OpenStore]: it is not for others to implement.
type Bucket = store.Bucket

// OpenStore returns the store in a folder or at an s3:// URL.
// A program that needs only folders can be built with the tag nos3, which leaves out the AWS SDK and refuses such URLs.
func OpenStore(ctx context.Context, location string) (Bucket, error) {
	return storeurl.Open(ctx, location)
}

// Symbolizer finds and keeps modules. It is safe for concurrent use.
type Symbolizer struct {
	options    Options
	cache      *cache.Folder
	catalog    *catalog
	debuginfod *debuginfod.Client
	now        func() time.Time

	mu      sync.Mutex
	answers map[question]*answer
	recent  list.List          // Of *answer, the most recently used first.
	modules map[string]*Module // By the identity of their files.
}

type question struct{ buildID, mappedPath string }

// answer is the outcome of the latest search for a question. Its fields are guarded by Symbolizer.mu.
type answer struct {
	question
	place     *list.Element
	searching chan struct{} // Closed when the search under way ends; nil if there is none.
	module    *Module       // The answer counts as one of its users.
	absent    error
	watch     watch
	checked   time.Time
	searched  time.Time
}

// New returns a Symbolizer. It fails if one of the paths does not exist.
func New(options Options) (*Symbolizer, error) {
	for _, path := range options.Paths {
		if _, err := os.Stat(path); err != nil {
			return nil, fmt.Errorf("looking for symbols: %w", err)
		}
	}
	if options.CacheBytes <= 0 {
		options.CacheBytes = defaultCacheBytes
	}
	folder := cache.New(options.Cache, options.CacheBytes)
	client, err := debuginfod.New(options.DebuginfodURLs, folder)
	if err != nil {
		return nil, err
	}
	if options.Store != nil {
		folder.OnWrite = cacheReporter(options.Store, options.Cache)
	}
	return &Symbolizer{
		options: options, cache: folder, catalog: &catalog{roots: slices.Clone(options.Paths)}, debuginfod: client,
		now: time.Now, answers: map[question]*answer{}, modules: map[string]*Module{},
	}, nil
}

// Close drops all modules. Those still in use last until they are released.
func (s *Symbolizer) Close() error {
	s.mu.Lock()
	defer s.mu.Unlock()
	for _, a := range s.answers {
		s.drop(a)
	}
	return s.cache.Close()
}

// Module returns the files of a build ID. The caller must call [Module.Release].
// mappedPath is where a process had the binary, and may be empty.
//
// Repeated calls are cheap and give the same module, until a missing or better file arrives,
// or one of its files is damaged. An error that matches [ErrNotFound] says why there is none; any other may pass.
func (s *Symbolizer) Module(ctx context.Context, buildID, mappedPath string) (*Module, error) {
	if !s.options.Local && len(s.options.Paths) == 0 {
		mappedPath = ""
	}
	for range maxReopenings {
		m, err := s.current(ctx, question{buildID, mappedPath})
		if err != nil || m.Intact() {
			return m, err
		}
		m.Release()
	}
	return nil, fmt.Errorf("the files of build ID %s keep changing while they are opened", buildID)
}

func (s *Symbolizer) current(ctx context.Context, q question) (*Module, error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	for {
		a := s.answerTo(q)
		if a.module != nil && a.module.spoiled.Load() {
			s.setModule(a, nil)
			a.searched = time.Time{}
		}
		known := a.module != nil || a.absent != nil
		switch {
		case a.searching != nil && a.module == nil:
			if err := s.await(ctx, a.searching); err != nil {
				return nil, err
			}
			continue
		case a.searching == nil && (!known || s.now().Sub(a.checked) >= storeInterval):
			// A module that is already open serves on while the store is down.
			if err := s.renew(ctx, a); err != nil && a.module == nil {
				return nil, err
			}
			if a.place == nil { // Forgotten meanwhile, so the search may have come too early.
				s.setModule(a, nil)
				continue
			}
			if a.module == nil && a.absent == nil { // Its module was found spoiled meanwhile.
				continue
			}
		}
		if a.module == nil {
			return nil, a.absent
		}
		a.module.users++
		return a.module, nil
	}
}

// Forget makes the next [Symbolizer.Module] for a build ID look again.
func (s *Symbolizer) Forget(buildID string) {
	s.catalog.expire()
	s.mu.Lock()
	defer s.mu.Unlock()
	for _, a := range s.answers {
		if asRecorded(a.buildID) == asRecorded(buildID) || slices.Contains(a.watch.ids, buildID) {
			s.drop(a)
		}
	}
}

func (s *Symbolizer) answerTo(q question) *answer {
	if a := s.answers[q]; a != nil {
		s.recent.MoveToFront(a.place)
		return a
	}
	for e := s.recent.Back(); e != nil && (len(s.answers) >= maxAnswers || len(s.modules) >= maxOpenModules); {
		oldest := e.Value.(*answer)
		if e = e.Prev(); oldest.searching == nil {
			s.drop(oldest)
		}
	}
	a := &answer{question: q}
	a.place = s.recent.PushFront(a)
	s.answers[q] = a
	return a
}

func (s *Symbolizer) drop(a *answer) {
	s.recent.Remove(a.place)
	a.place = nil
	delete(s.answers, a.question)
	s.setModule(a, nil)
}

func (s *Symbolizer) setModule(a *answer, module *Module) {
	if module != nil {
		module.users++
	}
	if a.module != nil {
		a.module.releaseLocked()
	}
	a.module = module
}

// await gives up the lock until done is closed.
func (s *Symbolizer) await(ctx context.Context, done <-chan struct{}) error {
	s.mu.Unlock()
	defer s.mu.Lock()
	select {
	case <-done:
		return nil
	case <-ctx.Done():
		return context.Cause(ctx)
	}
}

// renew brings an answer up to date. It gives up the lock while it searches.
func (s *Symbolizer) renew(ctx context.Context, a *answer) error {
	a.searching = make(chan struct{})
	started, before := s.now(), a.watch
	due := a.searched.IsZero() || started.Sub(a.searched) >= searchInterval && (a.module == nil || !a.module.complete)
	s.mu.Unlock()
	var found *Module
	var after watch
	var err error
	if !due {
		due, err = before.changed(ctx, s.options.Store)
	}
	if due {
		s.catalog.expireBefore(time.Now().Add(-searchInterval))
		found, after, err = s.search(ctx, a.question)
	}
	s.mu.Lock()
	close(a.searching)
	a.searching = nil
	if err != nil && !errors.Is(err, ErrNotFound) {
		if a.module != nil {
			a.checked = s.now()
		}
		return err
	}
	if a.checked = started; due {
		a.searched, a.watch, a.absent = started, after, err
		s.setModule(a, s.share(found))
	}
	return nil
}

// share returns the open module that has the same files as a newly found one, or else that one.
func (s *Symbolizer) share(found *Module) *Module {
	if found == nil {
		return nil
	}
	if open := s.modules[found.identity]; open != nil && !open.spoiled.Load() {
		found.close()
		return open
	}
	s.modules[found.identity] = found
	return found
}

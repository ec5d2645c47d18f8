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
	"github.com/fleetprof/fleetprof/internal/store/cache"
	"github.com/fleetprof/fleetprof/internal/store/debuginfod"
	"github.com/fleetprof/fleetprof/internal/store/storeurl"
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
	lookups map[moduleKey]*lookup
	recent  list.List          // Of *lookup, the most recently used first.
	modules map[string]*Module // By the identity of their files.
}

type moduleKey struct{ buildID, mappedPath string }

// lookup caches the outcome of the latest search for a moduleKey. Its fields are guarded by Symbolizer.mu.
type lookup struct {
	moduleKey
	place     *list.Element
	searching chan struct{} // Closed when the search under way ends; nil if there is none.
	module    *Module       // This entry counts as one of its users.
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
		now: time.Now, lookups: map[moduleKey]*lookup{}, modules: map[string]*Module{},
	}, nil
}

// Close drops all modules. Those still in use last until they are released.
func (s *Symbolizer) Close() error {
	s.mu.Lock()
	defer s.mu.Unlock()
	for _, cached := range s.lookups {
		s.drop(cached)
	}
	return s.cache.Close()
}

// Module returns the files of a build ID. The caller must call [Module.Release].
// mappedPath is where a process had the binary, and may be empty.
//
// Repeated calls are cheap and give the same module, until a missing or better file arrives,
// or one of its files is damaged. An error that matches [ErrNotFound] says why there is none; any other is transient.
func (s *Symbolizer) Module(ctx context.Context, buildID, mappedPath string) (*Module, error) {
	if !s.options.Local && len(s.options.Paths) == 0 {
		mappedPath = ""
	}
	for range maxReopenings {
		m, err := s.current(ctx, moduleKey{buildID, mappedPath})
		if err != nil || m.Intact() {
			return m, err
		}
		m.Release()
	}
	return nil, fmt.Errorf("the files of build ID %s keep changing while they are opened", buildID)
}

func (s *Symbolizer) current(ctx context.Context, key moduleKey) (*Module, error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	for {
		cached := s.lookupFor(key)
		if cached.module != nil && cached.module.invalidated.Load() {
			s.setModule(cached, nil)
			cached.searched = time.Time{}
		}
		known := cached.module != nil || cached.absent != nil
		switch {
		case cached.searching != nil && cached.module == nil:
			if err := s.await(ctx, cached.searching); err != nil {
				return nil, err
			}
			continue
		case cached.searching == nil && (!known || s.now().Sub(cached.checked) >= storeInterval):
			// A module that is already open serves on while the store is down.
			if err := s.renew(ctx, cached); err != nil && cached.module == nil {
				return nil, err
			}
			if cached.place == nil { // Forgotten meanwhile, so the search may have come too early.
				s.setModule(cached, nil)
				continue
			}
			if cached.module == nil && cached.absent == nil { // Its module was invalidated meanwhile.
				continue
			}
		}
		if cached.module == nil {
			return nil, cached.absent
		}
		cached.module.users++
		return cached.module, nil
	}
}

// Forget makes the next [Symbolizer.Module] for a build ID look again.
func (s *Symbolizer) Forget(buildID string) {
	s.catalog.expire()
	s.mu.Lock()
	defer s.mu.Unlock()
	for _, cached := range s.lookups {
		if asRecorded(cached.buildID) == asRecorded(buildID) || slices.Contains(cached.watch.ids, buildID) {
			s.drop(cached)
		}
	}
}

func (s *Symbolizer) lookupFor(key moduleKey) *lookup {
	if cached := s.lookups[key]; cached != nil {
		s.recent.MoveToFront(cached.place)
		return cached
	}
	for e := s.recent.Back(); e != nil && (len(s.lookups) >= maxAnswers || len(s.modules) >= maxOpenModules); {
		oldest := e.Value.(*lookup)
		if e = e.Prev(); oldest.searching == nil {
			s.drop(oldest)
		}
	}
	cached := &lookup{moduleKey: key}
	cached.place = s.recent.PushFront(cached)
	s.lookups[key] = cached
	return cached
}

func (s *Symbolizer) drop(cached *lookup) {
	s.recent.Remove(cached.place)
	cached.place = nil
	delete(s.lookups, cached.moduleKey)
	s.setModule(cached, nil)
}

func (s *Symbolizer) setModule(cached *lookup, module *Module) {
	if module != nil {
		module.users++
	}
	if cached.module != nil {
		cached.module.releaseLocked()
	}
	cached.module = module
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

// renew brings a lookup up to date. It gives up the lock while it searches.
func (s *Symbolizer) renew(ctx context.Context, cached *lookup) error {
	cached.searching = make(chan struct{})
	started, before := s.now(), cached.watch
	due := cached.searched.IsZero() || started.Sub(cached.searched) >= searchInterval && (cached.module == nil || !cached.module.complete)
	s.mu.Unlock()
	var found *Module
	var after watch
	var err error
	if !due {
		due, err = before.changed(ctx, s.options.Store)
	}
	if due {
		s.catalog.expireBefore(time.Now().Add(-searchInterval))
		found, after, err = s.search(ctx, cached.moduleKey)
	}
	s.mu.Lock()
	close(cached.searching)
	cached.searching = nil
	if err != nil && !errors.Is(err, ErrNotFound) {
		if cached.module != nil {
			cached.checked = s.now()
		}
		return err
	}
	if cached.checked = started; due {
		cached.searched, cached.watch, cached.absent = started, after, err
		s.setModule(cached, s.share(found))
	}
	return nil
}

// share returns the open module that has the same files as a newly found one, or else that one.
func (s *Symbolizer) share(found *Module) *Module {
	if found == nil {
		return nil
	}
	if open := s.modules[found.identity]; open != nil && !open.invalidated.Load() {
		found.close()
		return open
	}
	s.modules[found.identity] = found
	return found
}

package symbolize

import (
	"debug/elf"
	"errors"
	"os"
	"path/filepath"
	"strings"
	"sync"
	"time"

	"github.com/fleetprof/fleetprof/internal/elfimage"
)

// unwindTableSuffix follows a binary's name in the name of its compact unwind table.
const unwindTableSuffix = ".unwind_cfi_32_v2"

// catalog knows the files below some paths. It reads them on first need.
type catalog struct {
	roots []string

	mu      sync.Mutex
	current *listing
	read    time.Time
}

// listing is one reading of a catalog's paths.
type listing struct {
	paths   []string            // Of all ELF files, in the order of the roots and then by name.
	byID    map[string][]string // Under the ID as perf would record it.
	byName  map[string][]string // Damaged ELF files and unwind tables too.
	splits  []string
	damaged []error
	// byHash holds the programs without a build ID. Hashing reads them whole, so it waits for a need.
	byHash   func() map[string][]string
	unhashed []string
	folders  map[string]bool
}

func (c *catalog) expire() { c.expireBefore(time.Now()) }

func (c *catalog) expireBefore(limit time.Time) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if !c.read.After(limit) {
		c.current = nil
	}
}

func (c *catalog) listing() *listing {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.current == nil {
		l := &listing{byID: map[string][]string{}, byName: map[string][]string{}, folders: map[string]bool{}}
		l.byHash = sync.OnceValue(l.hashPrograms)
		for _, root := range c.roots {
			l.visit(root)
		}
		c.current, c.read = l, time.Now()
	}
	return c.current
}

// visit follows symbolic links, of which .build-id folders are made, and enters each folder once.
func (l *listing) visit(path string) {
	info, err := os.Stat(path)
	switch {
	case err != nil:
	case info.IsDir():
		resolved, err := filepath.EvalSymlinks(path)
		// A link may lead to the root. Reading the kernel's files there can block, or touch a device.
		if err != nil || l.folders[resolved] || resolved == "/proc" || resolved == "/sys" || resolved == "/dev" {
			return
		}
		l.folders[resolved] = true
		entries, err := os.ReadDir(path)
		if err != nil {
			l.damaged = append(l.damaged, err)
		}
		for _, entry := range entries {
			l.visit(filepath.Join(path, entry.Name()))
		}
	case !info.Mode().IsRegular():
	case strings.HasSuffix(path, unwindTableSuffix):
		l.name(path)
	case elfimage.IsArchive(path):
		members, err := elfimage.Members(path)
		if err != nil {
			l.damaged = append(l.damaged, err)
		}
		for _, member := range members {
			l.add(member.Path)
		}
		l.name(path)
	default:
		l.add(path)
	}
}

func (l *listing) name(path string) {
	name := filepath.Base(path)
	l.byName[name] = append(l.byName[name], path)
}

func (l *listing) add(path string) {
	err := withImage(path, func(image *elfimage.Image) error {
		id := image.BuildID()
		if id == "" {
			id = image.SupplementID()
		}
		switch {
		case id != "":
			l.byID[asRecorded(id)] = append(l.byID[asRecorded(id)], path)
		case image.SectionSize(".debug_info.dwo") > 0:
			l.splits = append(l.splits, path)
		case image.HasCode() && image.Type != elf.ET_REL:
			l.unhashed = append(l.unhashed, path)
		}
		l.paths = append(l.paths, path)
		return nil
	})
	if errors.Is(err, elfimage.ErrNotELF) {
		return
	}
	if l.name(path); err != nil {
		l.damaged = append(l.damaged, err)
	}
}

func (l *listing) hashPrograms() map[string][]string {
	byHash := map[string][]string{}
	for _, path := range l.unhashed {
		_ = withImage(path, func(image *elfimage.Image) error {
			id := image.ID()
			byHash[id] = append(byHash[id], path)
			return nil
		})
	}
	return byHash
}

// find returns the files that may have an ID.
func (l *listing) find(id string) []string {
	if paths := l.byID[asRecorded(id)]; len(paths) > 0 {
		return paths
	}
	return l.byHash()[id]
}

// withImage opens an ELF file for the length of a call.
func withImage(path string, use func(*elfimage.Image) error) error {
	image, err := elfimage.Open(path)
	if err != nil {
		return err
	}
	defer image.Close()
	return elfimage.Guard(func() error { return use(image) })
}

package symbolize

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io/fs"
	"path/filepath"
	"slices"

	"github.com/fleetprof/fleetprof/internal/elfimage"
	"github.com/fleetprof/fleetprof/internal/store"
	"github.com/fleetprof/fleetprof/internal/store/cache"
	"github.com/fleetprof/fleetprof/internal/store/soundness"
)

// Sources returns the files that [Symbolizer.Module] would use, the binary first. These are what a host uploads.
func (s *Symbolizer) Sources(ctx context.Context, buildID, mappedPath string) ([]Source, error) {
	m, err := s.Module(ctx, buildID, mappedPath)
	if err != nil {
		return s.sourcesOfLayouts(ctx, err, mappedPath)
	}
	defer m.Release()
	return m.sources(), nil
}

func (m *Module) sources() []Source {
	var sources []Source
	for _, kind := range []Kind{KindBinary, KindDebug, KindSupplement} {
		for _, f := range slices.Concat(m.files, m.supplements) {
			if f.Kind == kind {
				sources = append(sources, f.Source)
			}
		}
	}
	if sources = append(sources, m.splits...); m.table != nil {
		sources = append(sources, *m.table)
	}
	return sources
}

// Keep copies the files that [Symbolizer.Module] would use into the store, unless it has as good ones.
func (s *Symbolizer) Keep(ctx context.Context, buildID, mappedPath string) error {
	if s.options.Store == nil {
		return errors.New("there is no store to keep symbols in")
	}
	sources, err := s.Sources(ctx, buildID, mappedPath)
	if err != nil {
		return err
	}
	held := map[string]Holdings{}
	for _, source := range sources {
		if _, listed := held[source.BuildID]; !listed {
			if held[source.BuildID], err = heldSound(ctx, s.options.Store, source.BuildID); err != nil {
				return err
			}
		}
		if slices.ContainsFunc(held[source.BuildID], func(stored Stored) bool { return stored.Hash == source.Hash && stored.Size == source.Size }) {
			continue
		}
		// A file that has changed or gone since it was opened is no fault of the store.
		if _, err := Add(ctx, s.options.Store, source); err != nil && !errors.Is(err, ErrRejected) {
			return err
		}
	}
	return nil
}

// Add copies the file at source.Path into the symbol store, and reports false if the store had as good a one.
// A damaged copy in the store is replaced. Add then removes the files that have nothing left to add. Any number of processes may add at once.
//
// Of source, Add takes only Path, Name, BuildID and, for an unwind table, Kind; the rest it reads from the file.
// BuildID may be empty if the file has its own. An error that matches [ErrRejected] is the file's fault.
func Add(ctx context.Context, bucket Bucket, source Source) (added bool, err error) {
	if source.BuildID != "" {
		if source.BuildID, err = parseID(source.BuildID); err != nil {
			return false, fmt.Errorf("%w: %w", ErrRejected, err)
		}
	}
	source.Name = cmp.Or(source.Name, filepath.Base(source.Path))
	if source.Kind == KindUnwindTable {
		return addUnwindTable(ctx, bucket, source)
	}
	image, err := elfimage.Open(source.Path)
	if err != nil {
		return false, fmt.Errorf("%w: %w", ErrRejected, err)
	}
	defer image.Close()
	err = elfimage.Guard(func() error {
		claimed := source
		source = describe(source.Path, image)
		source.Name, source.Hash = claimed.Name, cache.SumMapped(image)
		if source.BuildID, err = verifiedID(ctx, bucket, source, image, claimed.BuildID); err != nil {
			return err
		}
		added, err = put(ctx, bucket, source, image.Bytes())
		return err
	})
	return added, err
}

// verifiedID returns the ID that a file belongs under.
func verifiedID(ctx context.Context, bucket Bucket, source Source, image *elfimage.Image, claimed string) (string, error) {
	if err := image.CheckWhole(); err != nil {
		return "", fmt.Errorf("%w: %s: %w", ErrRejected, source.Name, err)
	}
	own := ownID(image)
	switch {
	case own != "" && (claimed == "" || matchesID(claimed, own)):
		return own, nil
	case own != "":
		return "", fmt.Errorf("%w: %s has build ID %s, not %s", ErrRejected, source.Name, own, claimed)
	case claimed == "" && image.IsBOLTOutput():
		return "", fmt.Errorf("%w: %s %s", ErrRejected, source.Name, unlinkedLayout)
	case claimed == "":
		return "", fmt.Errorf("%w: %s has no build ID; add it together with its binary", ErrRejected, source.Name)
	}
	held, err := Held(ctx, bucket, claimed)
	if err != nil {
		return "", err
	}
	if source.Kind == KindSplit { // Each of its units is checked by its own ID when it is used.
		return held.trueID(claimed), nil
	}
	for _, stored := range held {
		linked := false
		err := withStored(ctx, bucket, stored, func(binary *elfimage.Image) error {
			name, checksum := binary.DebugLink()
			linked = name != "" && checksum == image.Checksum()
			return nil
		})
		if linked || err != nil {
			return stored.BuildID, err
		}
	}
	return "", fmt.Errorf("%w: %s has no build ID, and no stored binary of build ID %s links to it", ErrRejected, source.Name, claimed)
}

// trueID returns an ID without the recorder's padding, if a stored file tells it.
func (h Holdings) trueID(id string) string {
	if len(h) > 0 {
		return h[0].BuildID
	}
	return id
}

func addUnwindTable(ctx context.Context, bucket Bucket, source Source) (bool, error) {
	data, err := readUnwindTable(source.Path)
	if err == nil && source.BuildID == "" {
		err = fmt.Errorf("%s holds no build ID; say which binary it belongs to", source.Name)
	}
	if err != nil {
		return false, fmt.Errorf("%w: %w", ErrRejected, err)
	}
	source = describeUnwindTable(source.BuildID, source.Name, data)
	found, err := listVerified(ctx, bucket, source)
	if err != nil || !found.usable.Lacks(source) {
		return false, err
	}
	source.BuildID = slices.Concat(found.usable, found.damaged).trueID(source.BuildID)
	return true, write(ctx, bucket, source, data, found.damaged)
}

// write stores a file, in place of the damaged ones that it covers.
func write(ctx context.Context, bucket Bucket, source Source, data []byte, damaged Holdings) error {
	key := keyOf(source)
	if i := slices.IndexFunc(damaged, func(stored Stored) bool { return stored.Hash == source.Hash }); i >= 0 {
		key = damaged[i].Key // It may be under another name.
	}
	if err := store.Put(ctx, bucket, key, data); err != nil {
		return fmt.Errorf("storing %s: %w", source.Name, err)
	}
	for _, stored := range damaged {
		if !source.covers(stored.Source) {
			continue
		}
		var err error
		if stored.Key != key {
			err = bucket.Delete(ctx, stored.Key)
		}
		if err = cmp.Or(err, soundness.Unmark(ctx, bucket, stored.soundness().Mark(), stored.Key)); err != nil {
			return fmt.Errorf("removing a damaged file that %s replaces: %w", source.Name, err)
		}
	}
	return nil
}

// put stores a file unless a sound one covers it. A file is removed only in favour of one
// that comes before it in a total order, so racing writers never remove each other's.
func put(ctx context.Context, bucket Bucket, source Source, data []byte) (bool, error) {
	found, err := listVerified(ctx, bucket, source)
	if err != nil {
		return false, err
	}
	held := found.usable
	for _, stored := range held {
		if !stored.covers(source) {
			continue
		}
		if stored.Hash == source.Hash || !source.Content.Has(ContentDWARF) {
			return false, nil
		}
		sound := false
		err := withStored(ctx, bucket, stored, func(image *elfimage.Image) error { sound = hasSoundDWARF(image); return nil })
		if sound || err != nil {
			return false, err
		}
	}
	if err := write(ctx, bucket, source, data, found.damaged); err != nil {
		return false, err
	}
	for _, stored := range held {
		if source.covers(stored.Source) && bestFirst(source, stored.Source) < 0 && mayReplace(data, stored) {
			if err := bucket.Delete(ctx, stored.Key); err != nil {
				return true, fmt.Errorf("removing a file that %s replaces: %w", source.Name, err)
			}
		}
	}
	return true, nil
}

// mayReplace keeps damaged DWARF from displacing other DWARF.
func mayReplace(data []byte, stored Stored) bool {
	if !stored.Content.Has(ContentDWARF) {
		return true
	}
	image, err := elfimage.Parse(data)
	if err != nil {
		return false
	}
	_, supplement := image.SupplementLink()
	return supplement == "" && hasSoundDWARF(image)
}

// withStored opens a stored ELF file for the length of a call. One that is gone or damaged is passed over.
func withStored(ctx context.Context, bucket Bucket, stored Stored, use func(*elfimage.Image) error) error {
	scratch := cache.New("", stored.Size)
	defer scratch.Close()
	path, err := fetch(ctx, bucket, scratch, stored)
	if errors.Is(err, fs.ErrNotExist) || errors.Is(err, soundness.ErrDamaged) {
		return nil
	} else if err == nil {
		_ = withImage(path, use)
	}
	return err
}

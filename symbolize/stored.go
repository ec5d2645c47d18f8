package symbolize

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"net/url"
	"os"
	"path"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/fleetprof/fleetprof/internal/store"
	"github.com/fleetprof/fleetprof/symbolize/internal/cache"
)

// A file's key is symbols/BUILD-ID/v1_KIND_CONTENT_DETAIL_HASH_NAME. One listing so tells all that the store
// holds for an ID, and different files never share a key, so writers need no lock. The digits of an ID
// beyond those that perf records form a further folder.
const (
	storeFolder  = "symbols/"
	storeVersion = 1
)

// errLaterStore marks a key that a later release wrote.
var errLaterStore = errors.New("was written by a later release of fleetprof; upgrade this one")

// Stored is a file in the symbol store. Its Path is the location for people: a path or an s3:// URL.
type Stored struct {
	Source
	Key      string    `json:"key"`
	Modified time.Time `json:"modified"`
}

func folderOf(id string) string {
	cut := min(len(id), recordedIDDigits)
	return path.Join(storeFolder, id[:cut], id[cut:]) + "/"
}

func keyOf(s Source) string {
	return fmt.Sprintf("%sv%d_%s_%d_%d_%s_%s", folderOf(s.BuildID), storeVersion, s.Kind, s.Content, s.Detail, s.Hash, store.EscapeName(s.Name))
}

// parseKey reports false for an object that is no symbol file.
func parseKey(bucket Bucket, info store.Info) (Stored, bool, error) {
	folder, name := path.Split(strings.TrimPrefix(info.Key, storeFolder))
	id, err := parseID(strings.ReplaceAll(folder, "/", ""))
	fields := strings.SplitN(name, "_", 6)
	version, versionErr := strconv.Atoi(strings.TrimPrefix(fields[0], "v"))
	if err != nil || versionErr != nil || name[0] != 'v' {
		return Stored{}, false, nil
	}
	if version > storeVersion {
		return Stored{}, false, fmt.Errorf("%s %w", bucket.Location(info.Key), errLaterStore)
	}
	if len(fields) != 6 || !slices.Contains(kinds, Kind(fields[1])) {
		return Stored{}, false, nil
	}
	content, contentErr := strconv.ParseUint(fields[2], 10, 8)
	detail, detailErr := strconv.ParseUint(fields[3], 10, 64)
	if name, err = url.PathUnescape(fields[5]); err != nil {
		name = fields[5]
	}
	source := Source{
		BuildID: id, Kind: Kind(fields[1]), Name: name, Path: bucket.Location(info.Key),
		Size: info.Size, Content: Content(content), Detail: detail, Hash: fields[4],
	}
	return Stored{source, info.Key, info.Modified}, contentErr == nil && detailErr == nil, nil
}

func listFolder(ctx context.Context, bucket Bucket, folder string) ([]Stored, error) {
	var all []Stored
	for info, err := range bucket.List(ctx, folder) {
		if err != nil {
			return nil, fmt.Errorf("listing the symbol store: %w", err)
		}
		stored, ok, err := parseKey(bucket, info)
		if err != nil {
			return nil, err
		}
		if ok {
			all = append(all, stored)
		}
	}
	slices.SortFunc(all, func(a, b Stored) int { return strings.Compare(a.Key, b.Key) })
	return all, nil
}

// List returns all files in the symbol store, ordered by build ID.
func List(ctx context.Context, bucket Bucket) ([]Stored, error) {
	return listFolder(ctx, bucket, storeFolder)
}

// Holdings is what the store has for one build ID.
type Holdings []Stored

// Held returns what the store has for a build ID, which a recorder may have padded or cut.
func Held(ctx context.Context, bucket Bucket, buildID string) (Holdings, error) {
	id, err := parseID(buildID)
	if err != nil {
		return nil, fmt.Errorf("%w: %w", ErrNotFound, err)
	}
	for _, spelling := range spellings(id) {
		held, err := listFolder(ctx, bucket, folderOf(spelling))
		held = slices.DeleteFunc(held, func(s Stored) bool { return !matchesID(id, s.BuildID) })
		if err != nil || len(held) > 0 {
			return held, err
		}
	}
	return nil, nil
}

// Content returns all that the binaries and debug files hold between them.
func (h Holdings) Content() Content {
	var content Content
	for _, stored := range h {
		if stored.isMain() {
			content |= stored.Content
		}
	}
	return content
}

// Lacks reports whether a file would add anything, so that it is worth uploading.
func (h Holdings) Lacks(source Source) bool {
	if source.Kind == KindUnwindTable {
		table, ok := h.latestTable()
		return !ok || table.Hash != source.Hash
	}
	return !slices.ContainsFunc(h, func(stored Stored) bool { return stored.covers(source) })
}

// latestTable returns the unwind table in use. Nothing tells a right one from a wrong one, so the last word counts.
func (h Holdings) latestTable() (latest Stored, ok bool) {
	for _, stored := range h {
		if stored.Kind == KindUnwindTable && (!ok || stored.Modified.After(latest.Modified)) {
			latest, ok = stored, true
		}
	}
	return latest, ok
}

// watch is what a search saw in the store.
type watch struct {
	ids  []string
	keys []string
}

func (w *watch) add(id string, held Holdings) {
	w.ids = append(w.ids, id)
	for _, stored := range held {
		w.keys = append(w.keys, stored.Key)
	}
}

func (w watch) changed(ctx context.Context, bucket Bucket) (bool, error) {
	var now watch
	for _, id := range w.ids {
		held, err := Held(ctx, bucket, id)
		if err != nil {
			return false, err
		}
		now.add(id, held)
	}
	return !slices.Equal(now.keys, w.keys), nil
}

func (h *search) listStore(id string) (Holdings, error) {
	if h.options.Store == nil {
		return nil, nil
	}
	held, err := Held(h.ctx, h.options.Store, id)
	h.watch.add(id, held)
	return held, err
}

func (h *search) fetch(stored Stored) (string, error) {
	return fetch(h.ctx, h.options.Store, h.cache, stored)
}

// fetch returns a path on this machine for a stored file.
func fetch(ctx context.Context, bucket Bucket, into *cache.Folder, stored Stored) (string, error) {
	if bucket.Local() {
		_, err := os.Stat(stored.Path)
		return stored.Path, err
	}
	return into.File(ctx, "file-"+store.EscapeName(stored.Hash), func(to *os.File) error {
		return cmp.Or(copyObject(ctx, bucket, stored.Key, to), to.Sync())
	})
}

func copyObject(ctx context.Context, bucket Bucket, key string, to io.Writer) error {
	object, err := bucket.Open(ctx, key)
	if err != nil {
		return err
	}
	defer object.Close()
	// Each read of a remote object is a request, so read much at a time.
	buffer := make([]byte, min(object.Size()+1, 16<<20))
	_, err = io.CopyBuffer(struct{ io.Writer }{to}, io.NewSectionReader(object, 0, object.Size()), buffer)
	return err
}

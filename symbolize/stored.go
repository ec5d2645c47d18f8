package symbolize

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"net/url"
	"path"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/fleetprof/fleetprof/internal/store"
	"github.com/fleetprof/fleetprof/internal/store/soundness"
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

// contents is what a folder of the symbol store holds.
type contents struct {
	// usable are the files that nobody has found damaged.
	usable, damaged Holdings
	// outdatedMarks are the keys of damage marks whose files have since been written again or deleted.
	outdatedMarks []string
}

func listFolder(ctx context.Context, bucket Bucket, folder string) (contents, error) {
	var all []Stored
	marks := map[string]bool{}
	for info, err := range bucket.List(ctx, folder) {
		if err != nil {
			return contents{}, fmt.Errorf("listing the symbol store: %w", err)
		}
		stored, ok, err := parseKey(bucket, info)
		if err != nil {
			return contents{}, err
		}
		if ok {
			all = append(all, stored)
		} else if soundness.IsMark(info.Key) {
			marks[info.Key] = true
		}
	}
	slices.SortFunc(all, func(a, b Stored) int { return strings.Compare(a.Key, b.Key) })
	var found contents
	for _, stored := range all {
		if len(marks) > 0 && marks[stored.soundness().Mark()] {
			delete(marks, stored.soundness().Mark())
			found.damaged = append(found.damaged, stored)
		} else {
			found.usable = append(found.usable, stored)
		}
	}
	found.outdatedMarks = slices.Collect(maps.Keys(marks))
	return found, nil
}

// List returns all files in the symbol store, ordered by build ID, apart from those found damaged.
func List(ctx context.Context, bucket Bucket) ([]Stored, error) {
	found, err := listFolder(ctx, bucket, storeFolder)
	return found.usable, err
}

// Holdings is what the store has for one build ID.
type Holdings []Stored

// Held returns what the store has for a build ID, which a recorder may have padded or cut.
// A file that was found damaged counts as absent.
func Held(ctx context.Context, bucket Bucket, buildID string) (Holdings, error) {
	found, err := listID(ctx, bucket, buildID)
	return found.usable, err
}

func listID(ctx context.Context, bucket Bucket, buildID string) (found contents, _ error) {
	id, err := parseID(buildID)
	if err != nil {
		return found, fmt.Errorf("%w: %w", ErrNotFound, err)
	}
	other := func(s Stored) bool { return !matchesID(id, s.BuildID) }
	folders := spellings(id)
	if len(id) < recordedIDDigits { // BOLT's layouts lie below the padded ID.
		folders = append(folders, asRecorded(id))
	}
	for _, spelling := range folders {
		listed, err := listFolder(ctx, bucket, folderOf(spelling))
		found.usable = slices.DeleteFunc(listed.usable, other)
		found.damaged = append(found.damaged, slices.DeleteFunc(listed.damaged, other)...)
		found.outdatedMarks = append(found.outdatedMarks, listed.outdatedMarks...)
		if err != nil || len(found.usable) > 0 {
			return found, err
		}
	}
	return found, nil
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
		return !ok || table.Hash != source.Hash || table.hasWrongSize(source)
	}
	return !slices.ContainsFunc(h, func(stored Stored) bool { return stored.covers(source) && !stored.hasWrongSize(source) })
}

// hasWrongSize reports whether s is a copy of source that is damaged, as a listing alone can show.
func (s Stored) hasWrongSize(source Source) bool {
	return s.Size == 0 || s.Hash == source.Hash && source.Size > 0 && s.Size != source.Size
}

// latestTable returns the unwind table in use. A table has no build ID to check, so the newest wins.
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
	ids       []string
	revisions []string
}

func (w *watch) add(id string, held Holdings) {
	w.ids = append(w.ids, id)
	for _, stored := range held {
		w.revisions = append(w.revisions, stored.soundness().Revision())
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
	return !slices.Equal(now.revisions, w.revisions), nil
}

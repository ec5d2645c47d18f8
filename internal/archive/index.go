package archive

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"time"

	"github.com/bits-and-blooms/bitset"
	"github.com/klauspost/compress/zstd"
	"github.com/zeebo/xxh3"

	"github.com/fleetprof/fleetprof/internal/store"
)

// IndexFolder holds an [Index] for each date of the samples table and of the code table.
const IndexFolder = "_index/"

const (
	indexVersion = 1
	// maxIndexBytes is some millions of files in one date.
	maxIndexBytes = 1 << 30
	// maxIndexRaces bounds how often an update starts again because another came first.
	maxIndexRaces = 20
)

// NamedAtKey is where a file's metadata holds its [Entry.NamedAt].
const NamedAtKey = "fleetprof.named_at"

// Index describes the files of one date, so that readers and jobs need not open them, and plans its roll-ups.
// No answer depends on it: without it readers open every file, and the jobs make it again from the files.
type Index struct {
	Version int `json:"version"`
	// Services and BuildIDs only grow. The sets of an [Entry] are places in them.
	Services []string `json:"services"`
	BuildIDs []string `json:"build_ids"`
	// ServiceRows is about how many rows each service has, for cutting parts to size.
	ServiceRows []int64 `json:"service_rows"`
	// Files holds the commit files by name. An entry outlives its file.
	Files map[string]*Entry `json:"files"`
	// Parts holds the parts of roll-ups by key, from the moment that they are planned.
	Parts map[string]*PartEntry `json:"parts"`

	// digest is that of the stored form, and zero if there is none.
	digest xxh3.Uint128
	// undeleted counts the Files that were not marked as deleted when the index was read.
	undeleted int
}

// SameAs reports whether two indexes were read from, or stored as, the same bytes.
func (x *Index) SameAs(other *Index) bool { return x.digest == other.digest }

// Entry says what a file holds.
type Entry struct {
	Rows  int64 `json:"rows"`
	Hours Hours `json:"hours"`
	// First and Last are the minutes of the date in which the earliest and the latest row lie.
	First    int            `json:"first"`
	Last     int            `json:"last"`
	Services *bitset.BitSet `json:"services"`
	// Unnamed holds the build IDs of the frames that better symbols could improve.
	Unnamed *bitset.BitSet `json:"unnamed,omitempty"`
	// NamedAt is the time, in seconds since 1970, up to which stored symbols have been applied to the rows.
	NamedAt int64 `json:"named_at,omitempty"`
	// Deleted says that a commit file is gone, so a listing that lacks it is not out of date.
	Deleted bool `json:"deleted,omitempty"`
}

// PartEntry is the plan for one part, and what the part held when it was last looked at.
type PartEntry struct {
	// Planned only grows, and the part never holds more. Plans do not overlap, so parts that are written side by side do not either.
	Planned Coverage `json:"planned"`
	// PlannedRows is about how many rows must be read to make the part.
	PlannedRows int64 `json:"planned_rows"`

	// Held is nil until the part is written. It describes the object of this Size and time.
	Held     *Entry    `json:"held,omitempty"`
	Size     int64     `json:"size,omitempty"`
	Modified time.Time `json:"modified,omitzero"`
	// Stamp is the object's [File.Stamp].
	Stamp string `json:"stamp,omitempty"`
	// Complete says that the part holds all that is planned.
	Complete bool `json:"complete,omitempty"`
}

// Describes reports whether the entry is up to date for an object.
func (p *PartEntry) Describes(object store.Info) bool {
	// S3 gives whole seconds for one object, and may give fractions in a listing.
	return p != nil && p.Held != nil && p.Size == object.Size && p.Modified.Unix() == object.Modified.Unix()
}

// HoursOf returns the hours in which a commit file may have rows.
func (x *Index) HoursOf(name string) Hours {
	if entry := x.Files[name]; entry != nil {
		return entry.Hours
	}
	return AllHours
}

// UnnamedIn returns the build IDs for which better symbols could improve a file. The entry may be nil.
func (x *Index) UnnamedIn(entry *Entry) (buildIDs []string) {
	if entry != nil && entry.Unnamed != nil {
		for place := range entry.Unnamed.EachSet() {
			buildIDs = append(buildIDs, x.BuildIDs[place])
		}
	}
	return buildIDs
}

// place returns the set of some texts in one of the index's lists, to which it adds those that are new.
func place(list *[]string, texts []string) *bitset.BitSet {
	places := make(map[string]int, len(*list))
	for i, text := range *list {
		places[text] = i
	}
	set := new(bitset.BitSet)
	for _, text := range texts {
		at, known := places[text]
		if !known {
			at, *list = len(*list), append(*list, text)
			places[text] = at
		}
		set.Set(uint(at))
	}
	return set
}

func newIndex() *Index {
	return &Index{Version: indexVersion, Files: map[string]*Entry{}, Parts: map[string]*PartEntry{}}
}

// valid lets all other code trust the references in an index.
func (x *Index) valid() bool {
	within := func(set *bitset.BitSet, list []string) bool {
		_, beyond := set.NextSet(uint(len(list)))
		return !beyond
	}
	sound := func(entry *Entry) bool {
		return entry != nil && entry.Services != nil && within(entry.Services, x.Services) && (entry.Unnamed == nil || within(entry.Unnamed, x.BuildIDs))
	}
	for _, entry := range x.Files {
		if !sound(entry) {
			return false
		}
	}
	for _, part := range x.Parts {
		if part == nil || part.Held != nil && !sound(part.Held) {
			return false
		}
	}
	return x.Files != nil && x.Parts != nil && len(x.ServiceRows) == len(x.Services)
}

func indexKey(table Table, date time.Time) string {
	return IndexFolder + datePrefix + date.UTC().Format(time.DateOnly) + "/" + string(table.Base()) + ".json.zst"
}

// The frame's checksum tells a damaged index from a sound one.
var (
	indexEncoder, _ = zstd.NewWriter(nil, zstd.WithEncoderConcurrency(1), zstd.WithEncoderLevel(zstd.SpeedFastest), zstd.WithLowerEncoderMem(true))
	indexDecoder, _ = zstd.NewReader(nil, zstd.WithDecoderMaxMemory(maxIndexBytes))
)

// ReadIndex returns the index of a table's date, which the caller must not change. One that is absent or damaged reads as empty.
func ReadIndex(ctx context.Context, bucket store.Bucket, table Table, date time.Time) (*Index, error) {
	key := indexKey(table, date)
	known, _ := parsedIndexes().GetIfPresent(bucket.Location(key))
	compressed, tag, err := store.ReadIfChanged(ctx, bucket, key, known.tag, maxIndexBytes)
	switch {
	case errors.Is(err, fs.ErrNotExist):
		return newIndex(), nil
	case err != nil:
		return nil, err
	case compressed == nil:
		return known.value, nil
	}
	index, _, size := parseIndex(compressed)
	if tag != "" {
		parsedIndexes().Set(bucket.Location(key), parsed[*Index]{tag, index, size})
	}
	return index, nil
}

// parseIndex returns an index, the version that it was stored in, and about how much memory it takes.
func parseIndex(compressed []byte) (index *Index, version int, size int64) {
	index = &Index{digest: xxh3.Hash128(compressed)}
	text, err := indexDecoder.DecodeAll(compressed, nil)
	if err == nil {
		err = json.Unmarshal(text, index)
	}
	if version = index.Version; err != nil || version != indexVersion || !index.valid() {
		index = newIndex()
	}
	for _, entry := range index.Files {
		if !entry.Deleted {
			index.undeleted++
		}
	}
	return index, version, bytesPerEntry + 2*int64(len(text))
}

func readIndexForUpdate(ctx context.Context, bucket store.Bucket, key string) (*Index, store.Version, error) {
	object, err := bucket.Open(ctx, key)
	if errors.Is(err, fs.ErrNotExist) {
		return newIndex(), "", nil
	} else if err != nil {
		return nil, "", err
	}
	defer object.Close()
	compressed := make([]byte, min(object.Size(), maxIndexBytes))
	if err := store.ReadRange(object, compressed, 0); err != nil {
		return nil, "", err
	}
	index, version, _ := parseIndex(compressed)
	if version > indexVersion {
		return nil, "", fmt.Errorf("%s has version %d, and this release reads up to %d; upgrade fleetprof", bucket.Location(key), version, indexVersion)
	}
	return index, store.VersionOf(object), nil
}

// UpdateIndex lets change alter the index, and stores it if change reports that it did and no other process came first.
// Otherwise change is called again, on the newer index.
func UpdateIndex(ctx context.Context, bucket store.Bucket, table Table, date time.Time, change func(*Index) bool) (index *Index, err error) {
	key := indexKey(table, date)
	for range maxIndexRaces {
		var version store.Version
		if index, version, err = readIndexForUpdate(ctx, bucket, key); errors.Is(err, store.ErrChanged) {
			continue
		} else if err != nil || !change(index) {
			return index, err
		}
		err = store.Replace(ctx, bucket, key, version, func(w io.Writer) error {
			text, err := json.Marshal(index)
			if err == nil {
				compressed := indexEncoder.EncodeAll(text, nil)
				index.digest = xxh3.Hash128(compressed)
				_, err = w.Write(compressed)
			}
			return err
		})
		if !errors.Is(err, store.ErrChanged) {
			break
		}
	}
	return index, err
}

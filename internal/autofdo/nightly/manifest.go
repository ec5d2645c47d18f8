package nightly

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"slices"
	"strings"
	"time"

	"github.com/fleetprof/fleetprof/internal/autofdo/derive"
	"github.com/fleetprof/fleetprof/internal/store"
	"github.com/fleetprof/fleetprof/sinks/afdo"
)

const (
	manifestVersion   = 1
	manifestExtension = ".json"
)

var extensions = map[afdo.Format]string{afdo.Gcov3: ".afdo", afdo.Gcov2: ".gcov2", afdo.LLVM: ".llvm"}

// Manifest describes one published profile. It is written after the files that it names.
type Manifest struct {
	Version int    `json:"version"`
	Binary  string `json:"binary"`
	Arch    string `json:"arch"`
	// Date is the night, as YYYY-MM-DD. From and To are its window.
	Date string    `json:"date"`
	From time.Time `json:"from,omitzero"`
	To   time.Time `json:"to,omitzero"`
	derive.Report
	// Files begins with the version 3 profile. It is empty for a night that published none.
	Files []File `json:"files"`
	// Skipped is the last night that left this profile in place, if there has been one since.
	Skipped     *Skip              `json:"skipped,omitempty"`
	Fingerprint derive.Fingerprint `json:"fingerprint"`

	stem string // the key without its extension
}

// File is a profile in one format.
type File struct {
	Key    string      `json:"key"`
	Format afdo.Format `json:"format"`
	Bytes  int         `json:"bytes"`
	SHA256 string      `json:"sha256"`
}

// Skip says why a night published nothing.
type Skip struct {
	Date   string `json:"date"`
	Reason string `json:"reason"`
}

// unreadableError says which manifests are damaged or of a later release, and what to do about each.
type unreadableError []string

func (e unreadableError) Error() string { return strings.Join(e, "; ") }

// list returns manifests by architecture and name. With an [unreadableError] it returns all the others.
func list(ctx context.Context, bucket store.Bucket, folder string, wanted func(stem string) bool) (manifests []*Manifest, _ error) {
	var unreadable unreadableError
	for info, err := range bucket.List(ctx, folder) {
		if err != nil {
			return nil, err
		}
		if stem, ok := strings.CutSuffix(info.Key, manifestExtension); ok && wanted(stem) {
			manifest, err := readManifest(ctx, bucket, stem)
			if causes, ok := errors.AsType[unreadableError](err); ok {
				unreadable = append(unreadable, causes...)
			} else if err != nil {
				return nil, err
			}
			if manifest != nil {
				manifests = append(manifests, manifest)
			}
		}
	}
	slices.SortFunc(manifests, func(a, b *Manifest) int { return strings.Compare(a.stem, b.stem) })
	if unreadable != nil {
		return manifests, unreadable
	}
	return manifests, nil
}

// readManifest returns nil if there is none.
func readManifest(ctx context.Context, bucket store.Bucket, stem string) (*Manifest, error) {
	key := stem + manifestExtension
	data, err := store.Read(ctx, bucket, key)
	if errors.Is(err, fs.ErrNotExist) {
		return nil, nil
	} else if err != nil {
		return nil, err
	}
	manifest := &Manifest{stem: stem}
	err = json.Unmarshal(data, manifest)
	switch {
	case manifest.Version > manifestVersion:
		return nil, unreadableError{fmt.Sprintf("%s has version %d, and this release reads up to %d; upgrade fleetprof", bucket.Location(key), manifest.Version, manifestVersion)}
	case err != nil:
		return nil, unreadableError{fmt.Sprintf("%s is damaged (%v); delete it, and the next night writes it again", bucket.Location(key), err)}
	}
	return manifest, nil
}

func (m *Manifest) write(ctx context.Context, bucket store.Bucket) error {
	data, err := json.MarshalIndent(m, "", "  ")
	if err != nil {
		return err
	}
	return store.Put(ctx, bucket, m.stem+manifestExtension, append(data, '\n'))
}

// Package incident records the faults that fleetprof has worked around, such as a damaged file that it skips.
// They are kept in the store, so every process shows the same in its status, metrics and readiness.
package incident

import (
	"cmp"
	"context"
	"crypto/sha256"
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"path"
	"slices"
	"time"

	"github.com/fleetprof/fleetprof/internal/store"
)

// Folder holds one object for each incident, below a folder for its kind.
const Folder = "_incidents/"

const (
	formatVersion = 1
	// Lifetime is how long an incident is shown after it was last reported.
	Lifetime = 7 * 24 * time.Hour
	// renewAfter keeps a fault that is met on every pass from causing a write on every pass.
	renewAfter = time.Hour
	// maxDescribed bounds the objects that one summary reads.
	maxDescribed = 20
	maxTextRunes = 1000
)

// Kind is a short, fixed name in lower case with hyphens. It is a metric's label, and anyone may see it.
type Kind string

// Incident is one thing that an operator should mend, or know of.
type Incident struct {
	Kind Kind `json:"kind"`
	// Subject is what is at fault: a key, a shard, a job. With the kind it identifies the incident.
	Subject string `json:"subject"`
	Cause   string `json:"cause"`
	// Remedy is the next step.
	Remedy string `json:"remedy,omitempty"`
	// Since is when it was first reported. [Report] sets it.
	Since time.Time `json:"since"`
}

type record struct {
	Version int `json:"version"`
	Incident
	Renewed time.Time `json:"renewed"`
}

func keyOf(kind Kind, subject string) string {
	sum := sha256.Sum256([]byte(subject))
	return fmt.Sprintf("%s%s/%x.json", Folder, store.EscapeName(string(kind)), sum[:12])
}

func kindOf(key string) Kind { return Kind(path.Base(path.Dir(key))) }

// read returns a stored incident. One of a later version says only that, so that a status still shows all the others.
func read(ctx context.Context, bucket store.Bucket, key string) (stored record, err error) {
	data, err := store.Read(ctx, bucket, key)
	if err != nil {
		return record{}, err
	}
	switch err := json.Unmarshal(data, &stored); {
	case stored.Version > formatVersion:
		cause := fmt.Sprintf("its record has version %d, and this release reads up to %d", stored.Version, formatVersion)
		stored.Incident = Incident{Kind: kindOf(key), Subject: key, Cause: cause, Remedy: "To read it, upgrade fleetprof.", Since: stored.Since}
	case err != nil:
		return record{}, fs.ErrNotExist // The next report replaces it.
	}
	return stored, nil
}

// Report records an incident, or renews it. Callers go on whether or not that succeeds.
func Report(ctx context.Context, bucket store.Bucket, found Incident) error {
	key, now := keyOf(found.Kind, found.Subject), time.Now().UTC()
	found.Subject, found.Cause = fmt.Sprintf("%.*s", maxTextRunes, found.Subject), fmt.Sprintf("%.*s", maxTextRunes, found.Cause)
	earlier, err := read(ctx, bucket, key)
	if err != nil && !errors.Is(err, fs.ErrNotExist) {
		return err
	}
	if earlier.Version > formatVersion || earlier.Cause == found.Cause && now.Sub(earlier.Renewed) < renewAfter {
		return nil
	}
	found.Since = cmp.Or(earlier.Since, now)
	data, err := json.Marshal(record{formatVersion, found, now})
	if err != nil {
		return err
	}
	return store.Put(ctx, bucket, key, append(data, '\n'))
}

// Clear removes an incident whose fault is gone. An absent one is no error.
func Clear(ctx context.Context, bucket store.Bucket, kind Kind, subject string) error {
	return bucket.Delete(ctx, keyOf(kind, subject))
}

// Summary describes the incidents of a store.
type Summary struct {
	// Counts holds the number of incidents of each kind that has any.
	Counts map[Kind]int `json:"counts"`
	// Latest describes those reported last, newest first.
	Latest []Incident `json:"latest"`
}

// Summarize reads the incidents that have not expired.
func Summarize(ctx context.Context, bucket store.Bucket) (Summary, error) {
	summary := Summary{Counts: map[Kind]int{}, Latest: []Incident{}}
	objects, err := store.All(ctx, bucket, Folder)
	if err != nil {
		return summary, err
	}
	objects = slices.DeleteFunc(objects, func(object store.Info) bool { return time.Since(object.Modified) > Lifetime })
	slices.SortStableFunc(objects, func(a, b store.Info) int { return b.Modified.Compare(a.Modified) })
	for i, object := range objects {
		kind := kindOf(object.Key)
		// A flood of one kind must not hide the only one of another.
		if summary.Counts[kind]++; i >= maxDescribed && summary.Counts[kind] > 1 {
			continue
		}
		switch stored, err := read(ctx, bucket, object.Key); {
		case err == nil:
			summary.Latest = append(summary.Latest, stored.Incident)
		case !errors.Is(err, fs.ErrNotExist):
			return summary, err
		}
	}
	return summary, nil
}

// OfKind returns every incident of one kind that this release can read.
func OfKind(ctx context.Context, bucket store.Bucket, kind Kind) (found []Incident, _ error) {
	for object, err := range bucket.List(ctx, path.Dir(keyOf(kind, ""))+"/") {
		var stored record
		if err == nil {
			stored, err = read(ctx, bucket, object.Key)
		}
		if err == nil && stored.Version <= formatVersion {
			found = append(found, stored.Incident)
		} else if err != nil && !errors.Is(err, fs.ErrNotExist) {
			return nil, err
		}
	}
	return found, nil
}

// Expire deletes the incidents that nobody has reported for a [Lifetime].
func Expire(ctx context.Context, bucket store.Bucket, now time.Time) error {
	objects, err := store.All(ctx, bucket, Folder)
	for _, object := range objects {
		if now.Sub(object.Modified) > Lifetime {
			err = errors.Join(err, bucket.Delete(ctx, object.Key))
		}
	}
	return err
}

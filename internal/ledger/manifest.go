// Package ledger owns the record of what has been counted, and the commit that extends it exactly once.
//
// Each shard has a stream of batches and a head in NATS. The head names a
// manifest in the store. A commit stages its files and a new manifest, then swaps
// the head if no one else has. Whoever next reads the head moves the files into
// place and purges the stream, so recovery is the ordinary path. A worker that
// stalls can do no harm: its swap fails, and the files it would move are gone.
package ledger

import (
	"context"
	"encoding/json"
	"fmt"
	"time"

	"github.com/fleetprof/fleetprof/internal/store"
)

// formatVersion is the version of every record that this package stores.
const formatVersion = 1

// Folders of the store.
const (
	commitsFolder = "_commits/"
	// StagingFolder holds the files of commits that are under way.
	StagingFolder = "_staging/"
	// SeenFolder holds the marks of files that have been counted.
	SeenFolder = "_seen/"
	// ParkedFolder holds batches that wait for a binary. The manifest, not the folder, says which still do.
	ParkedFolder = "_parked/"
	// RejectedFolder holds batches that could not be counted, each beside its reason.
	RejectedFolder = "_rejected/"
)

// Manifest is the state of one shard after a commit.
type Manifest struct {
	Version int       `json:"version"`
	Number  uint64    `json:"number"`
	Attempt string    `json:"attempt"`
	Time    time.Time `json:"time"`

	// Origin is the first sequence of the stream, which tells it from any other.
	Origin uint64 `json:"origin"`
	// Last is the sequence up to which the stream is accounted for.
	Last uint64 `json:"last"`
	// Base is such that the shard has received Last - Base messages, on earlier streams too.
	Base uint64 `json:"base"`

	// Files are the keys that the commit adds, and Deletes those that it removes.
	Files   []string `json:"files"`
	Deletes []string `json:"deletes,omitempty"`

	Totals Totals `json:"totals"`
	// Producers holds the marks of running producers, by identity in hexadecimal.
	Producers map[string]*Mark `json:"producers"`
	Parked    []Parked         `json:"parked,omitempty"`
	// Hours holds, for each hour since 1970 that lately gained samples, the commit that last added some.
	Hours map[int64]uint64 `json:"hours"`
	// Notices are the latest things that an operator should know, oldest first.
	Notices []Notice `json:"notices,omitempty"`
}

// Totals count batches since the store was made.
type Totals struct {
	Counted  int64 `json:"counted"`
	Rejected int64 `json:"rejected"`
	// Resent batches held nothing new.
	Resent int64 `json:"resent"`
	// Lost batches vanished from the stream before a worker read them.
	Lost int64 `json:"lost"`
	// Overdue batches were counted without the binary that they waited for.
	Overdue int64 `json:"overdue"`
	// Retimed batches had samples moved to their time of arrival.
	Retimed int64 `json:"retimed"`
}

// Add adds other to t.
func (t *Totals) Add(other Totals) {
	t.Counted += other.Counted
	t.Rejected += other.Rejected
	t.Resent += other.Resent
	t.Lost += other.Lost
	t.Overdue += other.Overdue
	t.Retimed += other.Retimed
}

// Parked is a batch whose ordinals are taken, but which waits for binaries.
type Parked struct {
	Key      string `json:"key"`
	Sequence uint64 `json:"sequence"`
	Taken
	Arrived  time.Time `json:"arrived"`
	Since    time.Time `json:"since"`
	BuildIDs []string  `json:"build_ids"`
}

// Notice reports bad input or a loss.
type Notice struct {
	Time time.Time `json:"time"`
	Text string    `json:"text"`
}

// moveTo makes m describe the stream with the given origin. A new stream is no gap.
func (m *Manifest) moveTo(origin uint64) {
	if m.Origin != origin {
		received := m.Last - m.Base
		m.Origin, m.Last = origin, origin-1
		m.Base = m.Last - received
	}
}

func newManifest() *Manifest {
	return &Manifest{Version: formatVersion, Producers: map[string]*Mark{}, Hours: map[int64]uint64{}}
}

// readRecord reads a JSON object with a version.
func readRecord(ctx context.Context, bucket store.Bucket, key string, record any) error {
	data, err := store.Read(ctx, bucket, key)
	if err != nil {
		return err
	}
	return decodeRecord(bucket.Location(key), data, record)
}

func decodeRecord(name string, data []byte, record any) error {
	var header struct{ Version int }
	err := json.Unmarshal(data, &header)
	if err == nil && header.Version > formatVersion {
		return fmt.Errorf("%w: %s has version %d, and this release reads up to %d; upgrade fleetprof", ErrRefused, name, header.Version, formatVersion)
	}
	if err == nil {
		err = json.Unmarshal(data, record)
	}
	if err != nil {
		return fmt.Errorf("%s is damaged; restore it from a backup: %w", name, err)
	}
	return nil
}

func encodeRecord(record any) []byte {
	data, err := json.Marshal(record)
	if err != nil {
		panic(err) // Records hold only numbers, text and times from our own clock.
	}
	return append(data, '\n')
}

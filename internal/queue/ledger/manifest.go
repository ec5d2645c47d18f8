// Package ledger owns the record of what has been counted, and the commit that extends it exactly once.
//
// Each shard has a stream of batches and a head in NATS. The head names a
// manifest in the store. A commit stages its files and a new manifest, then swaps
// the head if no one else has. Whoever next reads the head moves the files into
// place and purges the stream, so recovery is the ordinary path. A worker that
// stalls can do no harm: its swap fails, and the files it would move are gone.
package ledger

import (
	"hash/crc32"
	"time"
)

// Folders of the store.
const (
	commitsFolder = "_commits/"
	samplesFolder = "samples/"
	dailyFolder   = "daily/"
	// StagingFolder holds the files of commits that are under way.
	StagingFolder = "_staging/"
	// SeenFolder holds the marks of files that have been counted.
	SeenFolder = "_seen/"
	// MarksFolder holds the packs of idle producers' marks. The manifest, not the folder, says which are valid.
	MarksFolder = "_marks/"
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

	Progress

	// Files are the keys that the commit adds, and Deletes those that it removes.
	Files   []string `json:"files"`
	Deletes []string `json:"deletes,omitempty"`
	// Summaries describe the files, by key. A manifest may have none.
	Summaries map[string]Summary `json:"summaries,omitempty"`

	// Producers holds the marks of running producers, by identity in hexadecimal.
	Producers map[string]*Mark `json:"producers"`
	// Packs hold those of idle producers, oldest first.
	Packs  []Pack   `json:"packs,omitempty"`
	Parked []Parked `json:"parked,omitempty"`
	// Hours holds, for each hour since 1970 that lately gained samples, the commit that last added some.
	Hours map[int64]uint64 `json:"hours"`
	// Notices are the latest things that an operator should know, oldest first.
	Notices []Notice `json:"notices,omitempty"`
}

// Progress is how far a shard has got. It is small, so the head has it too, in case the manifests are lost.
type Progress struct {
	// Origin is the first sequence of the stream, which tells it from any other.
	Origin uint64 `json:"origin"`
	// Last is the sequence up to which the stream is accounted for.
	Last uint64 `json:"last"`
	// LastArrived is when that message reached the stream, in nanoseconds since 1970, or 0 if that is not known.
	LastArrived int64 `json:"last_arrived,omitempty"`
	// Base turns sequences into a count: the shard has received Last - Base messages, those of earlier streams included.
	Base   uint64 `json:"base"`
	Totals Totals `json:"totals"`
}

// Summary tells whether a staged file is sound, and what is lost if it is not.
type Summary struct {
	Bytes int64  `json:"bytes"`
	CRC32 uint32 `json:"crc"`
	// Batches is how many have samples in the file.
	Batches int64 `json:"batches,omitempty"`
}

// Write adds the next bytes of the file.
func (s *Summary) Write(data []byte) (int, error) {
	s.Bytes, s.CRC32 = s.Bytes+int64(len(data)), crc32.Update(s.CRC32, crc32.IEEETable, data)
	return len(data), nil
}

// Totals count batches since the store was made.
type Totals struct {
	Counted  int64 `json:"counted"`
	Rejected int64 `json:"rejected"`
	// Resent batches held nothing new.
	Resent int64 `json:"resent"`
	// Lost batches vanished from the stream or the store before their samples were in place.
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

// moveTo makes p describe the stream with the given origin. The jump in sequences does not count as lost batches.
func (p *Progress) moveTo(origin uint64) {
	if p.Origin != origin {
		p.Origin = origin
		p.resumeAfter(origin - 1)
	}
}

// resumeAfter moves Last, and keeps the number of messages received.
func (p *Progress) resumeAfter(sequence uint64) {
	received := p.Last - p.Base
	p.Last, p.LastArrived, p.Base = sequence, 0, sequence-received
}

// unaccounted returns how many of the messages received are in no total. It is 0 for a manifest that was committed.
func (m *Manifest) unaccounted() int64 {
	t := m.Totals
	return int64(m.Last-m.Base) - t.Resent - t.Counted - t.Rejected - t.Lost - int64(len(m.Parked))
}

// describes reports whether m can serve as the manifest of a commit.
func (m *Manifest) describes(number uint64) bool {
	for _, mark := range m.Producers {
		if mark == nil {
			return false
		}
	}
	return m.Number == number && m.Attempt != "" && m.Producers != nil && m.Hours != nil
}

func newManifest() *Manifest {
	return &Manifest{Version: formatVersion, Producers: map[string]*Mark{}, Hours: map[int64]uint64{}}
}

// Package spool owns the folder in which an agent keeps what has not been
// acknowledged: batches in order, and the binaries that they need.
//
//	VERSION                     the format's version; the owner holds a lock on it
//	NUMBER-SAMPLES.batch        the producer's identity, a CRC-32 of the rest, and the batch as it travels
//	NUMBER-SAMPLES.lost         an empty file, for a batch that was given up and is yet to be reported
//	BUILDID-NAME.elf            a binary
//
// SAMPLES includes the losses that the batch itself reports. It stands in the
// name, so that it is known even if the content is damaged.
package spool

import (
	"bytes"
	"encoding/binary"
	"errors"
	"fmt"
	"hash/crc32"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"sync"
	"syscall"
	"time"

	"github.com/fleetprof/fleetprof/ingest/internal/transient"
	"github.com/fleetprof/fleetprof/schemas/batch"
)

const (
	// MinBytes holds the batch that is being sent and one more.
	MinBytes = 2 << 20
	// ResendWindow is how long a batch that may have arrived can be sent again. Twice this
	// is within the 7 days for which workers remember a producer and so drop repeats.
	ResendWindow = 3 * 24 * time.Hour

	headerBytes = batch.ProducerBytes + 4
	// maxMemoryBytes bounds the batches that wait in memory because they could not be written.
	maxMemoryBytes = 1 << 20
	// unreadableFor is how long one batch that cannot be read may hold up the others.
	unreadableFor = 10 * time.Minute
)

// Spool is a bounded queue on disk. One goroutine may put while another takes.
type Spool struct {
	folder string
	limit  int64
	lock   *os.File
	warn   func(string)
	// readFile is os.ReadFile, but for tests of a failing disk.
	readFile func(path string) ([]byte, error)

	mutex sync.Mutex
	// queue is oldest first. Only its first entry can have been sent, so that one is never evicted.
	queue []entry
	// lost holds the batches that were given up. The next batch reports them.
	lost     []entry
	binaries map[string]Binary
	next     uint64
	// used is the room that all files take, and inMemory that of the batches that have none.
	used, inMemory int64
	dropped        int64
}

type entry struct {
	number  uint64
	samples int64
	bytes   int64
	// content is set for a batch that is only in memory.
	content []byte
	// unreadable is since when reading it has failed.
	unreadable time.Time
}

func (s *Spool) path(e entry, suffix string) string {
	return filepath.Join(s.folder, fmt.Sprintf("%012d-%d%s", e.number, e.samples, suffix))
}

// onDisk rounds a size up to whole blocks.
func onDisk(size int64) int64 { return (size + 4095) &^ 4095 }

// Put adds a batch, after evicting the oldest ones if there is no room. It adds
// their samples to the losses that b reports, and returns b's size as it travels.
func (s *Spool) Put(b *batch.Batch) (size int, err error) {
	s.mutex.Lock()
	defer s.mutex.Unlock()
	e, reported := entry{number: s.next, samples: int64(b.Len())}, 0
	for _, lost := range b.Samples.Lost {
		e.samples += int64(lost)
	}
	s.next++
	var data []byte
	for data == nil || reported < len(s.lost) {
		for ; reported < len(s.lost); reported++ {
			b.Samples.Lost = append(b.Samples.Lost, make([]uint64, b.Len()-len(b.Samples.Lost))...)
			b.Samples.Lost[0] += uint64(s.lost[reported].samples)
			e.samples += s.lost[reported].samples
		}
		if data, err = batch.Encode(b); err != nil {
			s.forgetLost()
			s.giveUp(e)
			return 0, err
		}
		for len(s.queue) > 1 && s.used+onDisk(int64(headerBytes+len(data))) > s.limit {
			s.evict(1)
		}
	}
	content := slices.Concat(b.Producer, binary.LittleEndian.AppendUint32(nil, checksum(b.Producer, data)), data)
	s.store(e, content)
	return len(data), nil
}

func checksum(producer, data []byte) uint32 {
	return crc32.Update(crc32.ChecksumIEEE(producer), crc32.IEEETable, data)
}

// store falls back on memory, so that a host with a full disk is still profiled while it can reach the fleet.
func (s *Spool) store(e entry, content []byte) {
	err := s.write(s.path(e, batchSuffix), bytes.NewReader(content))
	s.forgetLost()
	if err == nil {
		e.bytes = onDisk(int64(len(content)))
		s.used, s.queue = s.used+e.bytes, append(s.queue, e)
		return
	}
	s.warn(fmt.Sprintf("the spool cannot be written, so little will outlast an outage: %v", errors.Unwrap(err)))
	if s.inMemory+int64(len(content)) > maxMemoryBytes {
		s.giveUp(e)
		return
	}
	e.content = content
	s.inMemory, s.queue = s.inMemory+int64(len(content)), append(s.queue, e)
}

// write makes a file appear whole and durably, or not at all.
func (s *Spool) write(path string, content io.Reader) error {
	file, err := os.OpenFile(path+partSuffix, os.O_WRONLY|os.O_CREATE|os.O_TRUNC, 0o600)
	if err != nil {
		return err
	}
	defer file.Close()
	if _, err = io.Copy(file, content); err == nil {
		err = file.Sync()
	}
	if err == nil {
		err = os.Rename(file.Name(), path)
	}
	if err != nil {
		os.Remove(file.Name())
		return err
	}
	s.sync()
	return nil
}

// sync makes the folder's names durable, where the file system can.
func (s *Spool) sync() {
	if folder, err := os.Open(s.folder); err == nil {
		_ = folder.Sync()
		folder.Close()
	}
}

// take removes entry i from the queue, but not from the disk.
func (s *Spool) take(i int) entry {
	e := s.queue[i]
	s.queue = slices.Delete(s.queue, i, i+1)
	s.used, s.inMemory = s.used-e.bytes, s.inMemory-int64(len(e.content))
	return e
}

// evict turns a batch into a loss in one step, so that a crash leaves it as one or the other.
func (s *Spool) evict(i int) {
	e := s.take(i)
	_ = os.Rename(s.path(e, batchSuffix), s.path(e, lostSuffix)) // It may be gone, or never have been written.
	s.giveUp(e)
}

func (s *Spool) giveUp(e entry) {
	_ = os.WriteFile(s.path(e, lostSuffix), nil, 0o600) // Failing that, the count lasts as long as we do.
	s.lost = append(s.lost, entry{number: e.number, samples: e.samples})
	s.dropped++
}

func (s *Spool) forgetLost() {
	for _, e := range s.lost {
		os.Remove(s.path(e, lostSuffix))
	}
	s.lost = nil
}

// First returns the oldest batch, or nil. It stays until [Spool.Done].
// An error says that it cannot be read for the moment; it is kept, so ask again later.
func (s *Spool) First() (producer, data []byte, err error) {
	s.mutex.Lock()
	defer s.mutex.Unlock()
	for len(s.queue) > 0 {
		e := &s.queue[0]
		content, err := e.content, error(nil)
		if content == nil {
			content, err = s.readFile(s.path(*e, batchSuffix))
		}
		if err == nil && len(content) > headerBytes {
			producer, data = content[:batch.ProducerBytes], content[headerBytes:]
			if checksum(producer, data) == binary.LittleEndian.Uint32(content[batch.ProducerBytes:]) {
				e.unreadable = time.Time{}
				return producer, data, nil
			}
		}
		switch {
		case err == nil, errors.Is(err, fs.ErrNotExist) && s.inPlace():
			s.warn(fmt.Sprintf("%s is damaged or gone; its samples are counted as lost", s.path(*e, batchSuffix)))
		case s.isPermanent(e, err):
			s.warn(fmt.Sprintf("a batch has been unreadable for %v, unlike others; its samples are counted as lost: %v", unreadableFor, err))
		default:
			return nil, nil, err
		}
		s.evict(0)
	}
	return nil, nil, nil
}

// inPlace reports whether a missing file is really gone. A folder that is unmounted or moved may come back, but not one that was deleted.
func (s *Spool) inPlace() bool {
	ours, err := s.lock.Stat()
	if err != nil {
		return false
	}
	there, err := os.Stat(s.lock.Name())
	return ours.Sys().(*syscall.Stat_t).Nlink == 0 || err == nil && os.SameFile(ours, there)
}

// isPermanent reports whether a read error is permanent, as with a bad sector:
// it has lasted, and the newest batch can be read.
// Such a batch must not hold up the rest. A batch that is only in memory shows nothing of the disk, but cannot wait for it either.
func (s *Spool) isPermanent(e *entry, err error) bool {
	if transient.Shortage(err) {
		return false
	}
	if e.unreadable.IsZero() {
		e.unreadable = time.Now()
	}
	if time.Since(e.unreadable) < unreadableFor {
		return false
	}
	newest := s.queue[len(s.queue)-1]
	if newest.content != nil {
		return true
	}
	_, err = s.readFile(s.path(newest, batchSuffix))
	return err == nil
}

// Done removes the batch that First returned. Unless it was delivered, its samples are counted as lost.
func (s *Spool) Done(delivered bool) {
	s.mutex.Lock()
	defer s.mutex.Unlock()
	if delivered {
		os.Remove(s.path(s.take(0), batchSuffix))
	} else {
		s.evict(0)
	}
	s.sync() // Else a power cut could bring back many batches that were sent.
}

// Counts returns how many batches wait, and how many were given up since Open.
func (s *Spool) Counts() (waiting int, dropped int64) {
	s.mutex.Lock()
	defer s.mutex.Unlock()
	return len(s.queue), s.dropped
}

// Close lets another agent have the folder.
func (s *Spool) Close() error { return s.lock.Close() }

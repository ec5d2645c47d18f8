package probe

import (
	"encoding/binary"
	"math"
	"testing"

	"golang.org/x/sys/unix"

	"github.com/fleetprof/fleetprof/ingest/internal/perfevent"
	"github.com/fleetprof/fleetprof/ingest/internal/perftest"
)

// writer fills a ring as a kernel does whose unsigned long has the bits of mask.
type writer struct {
	*ring
	mask uint64
}

func newWriter(mask, start uint64) writer {
	clock := new(perfevent.Event)
	return writer{&ring{
		control: &unix.PerfEventMmapPage{Data_head: start, Data_tail: start}, data: make([]byte, 4096),
		clock: clock, byID: map[uint64]*perfevent.Event{1: clock}, sentinel: -1,
	}, mask}
}

func (w writer) write(record []byte) (fits bool) {
	head, size := w.control.Data_head, uint64(len(w.data))
	if (w.control.Data_tail-head-1)%size < uint64(len(record)) {
		return false
	}
	for i, b := range record {
		w.data[(head+uint64(i))%size] = b
	}
	w.control.Data_head = (head + uint64(len(record))) & w.mask
	return true
}

func numberedSample(n uint64) []byte {
	return perftest.Record(perfevent.RecordSample, 0, 1, n, 0, make([]byte, 8*(n%50)))
}

func TestARingIsReadAcrossTheWrapOfItsCounter(t *testing.T) {
	for name, c := range map[string]struct{ mask, wrap uint64 }{
		"32-bit kernel": {math.MaxUint32, 1 << 32}, "64-bit kernel at 4 GiB": {math.MaxUint64, 1 << 32}, "64-bit kernel": {math.MaxUint64, 0},
	} {
		for before := uint64(8); before < 8192; before += 8 {
			w := newWriter(c.mask, c.wrap-before)
			var written, taken, bytes uint64
			for range 5 {
				for w.write(numberedSample(written)) {
					written++
				}
				bytes += w.read(new([]byte), func(_ *perfevent.Event, r perfevent.Record) {
					if string(r) != string(numberedSample(taken)) {
						t.Fatalf("%s, %d bytes before: record %d is wrong", name, before, taken)
					}
					taken++
				})
			}
			if taken != written || bytes < 4*4096 || w.control.Data_tail != w.control.Data_head {
				t.Fatalf("%s, %d bytes before: took %d of %d records, in %d bytes", name, before, taken, written, bytes)
			}
		}
	}
}

func TestAMalformedRecordIsCountedAndPassed(t *testing.T) {
	w := newWriter(math.MaxUint32, 0)
	var samples, lost uint64
	count := func(_ *perfevent.Event, r perfevent.Record) {
		if r.Type() == perfevent.RecordLost {
			lost += r.Lost()
		} else {
			samples++
		}
	}
	odd := numberedSample(1)
	binary.LittleEndian.PutUint16(odd[6:], 20)
	for _, record := range [][]byte{numberedSample(0), odd, numberedSample(2)} {
		w.write(record)
		w.read(new([]byte), count)
	}
	if samples != 2 || lost != 1 || !w.garbled {
		t.Errorf("%d samples and %d lost, garbled %v", samples, lost, w.garbled)
	}
}

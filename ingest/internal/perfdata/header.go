// Package perfdata owns the perf.data container, as perf and Android's
// simpleperf write it: headers, feature sections, compression and rounds.
package perfdata

import (
	"bytes"
	"encoding/binary"
	"errors"
	"fmt"
	"iter"
	"math/bits"

	"github.com/fleetprof/fleetprof/ingest/internal/perfevent"
)

const (
	// Magic begins every little-endian capture.
	Magic = "PERFILE2"

	pipeHeaderBytes = 16
	fileHeaderBytes = 104
	minAttrBytes    = 64
	sectionBytes    = 16
	// maxEvents is above what sampling every tracepoint takes.
	maxEvents = 1 << 14
	// maxEventIDs allows a hundred events on each of 40,000 threads or CPUs.
	maxEventIDs = 1 << 22
)

var (
	le = binary.LittleEndian

	errHeader = errors.New("the capture's header is cut short or damaged; record or copy it again")
)

// IsPipe reports whether a capture that begins with head was written to a pipe.
// Such a capture describes itself as it goes, and can be read as a stream.
func IsPipe(head []byte) bool {
	return len(head) >= pipeHeaderBytes && bytes.HasPrefix(head, []byte(Magic)) && le.Uint64(head[8:]) == pipeHeaderBytes
}

// readHeader reads the events and features of a capture in file mode, and returns where its records are.
func (r *reader) readHeader(file []byte) (start, end int, err error) {
	c := perfevent.Cursor{Rest: file}
	c.Bytes(uint64(len(Magic)))
	headerSize, attrSize := c.U64(), c.U64()
	attrs, ok := section(file, &c)
	dataAt, dataSize := c.U64(), c.U64()
	c.Bytes(sectionBytes)
	var features perfevent.Words
	if headerSize >= fileHeaderBytes {
		features = c.Words(4, 1)
	}
	size := uint64(len(file))
	if c.Short || !ok || attrSize < minAttrBytes+sectionBytes || attrSize > uint64(len(attrs)) || dataAt > size {
		return 0, 0, errHeader
	}
	if err := r.readAttrs(file, attrs, int(attrSize)); err != nil {
		return 0, 0, err
	}
	switch {
	case dataSize == 0 && !isFeatureTable(file, dataAt):
		r.warn("perf did not finish this capture, so it has no build IDs or host name; binaries are matched by path")
		return int(dataAt), len(file), nil
	case dataSize > size-dataAt:
		r.warn("the capture is cut short: %d of its %d bytes of records are there, and no build IDs; binaries are matched by path", size-dataAt, dataSize)
		r.cutShort = true
		return int(dataAt), len(file), nil
	}
	r.readFeatures(file, features, file[dataAt+dataSize:])
	return int(dataAt), int(dataAt + dataSize), nil
}

// isFeatureTable tells a finished capture without records from an unfinished one.
// A record's header has its size in the top bytes, where a file offset has zeros.
func isFeatureTable(file []byte, at uint64) bool {
	c := perfevent.Cursor{Rest: file[at:]}
	offset := c.U64()
	return offset > at && offset < uint64(len(file))
}

// section reads an offset and a size, and returns those bytes of the file.
func section(file []byte, c *perfevent.Cursor) ([]byte, bool) {
	offset, size := c.U64(), c.U64()
	if c.Short || offset > uint64(len(file)) || size > uint64(len(file))-offset {
		return nil, false
	}
	return file[offset : offset+size], true
}

func (r *reader) readAttrs(file, attrs []byte, size int) error {
	for ; len(attrs) >= size; attrs = attrs[size:] {
		ids, ok := section(file, &perfevent.Cursor{Rest: attrs[size-sectionBytes:]})
		if !ok {
			return errHeader
		}
		if err := r.addEvent(attrs[:size-sectionBytes], ids); err != nil {
			return err
		}
	}
	return nil
}

func (r *reader) addEvent(attr []byte, ids perfevent.Words) error {
	if r.eventIDs += ids.Len(); len(r.events.List) >= maxEvents || r.eventIDs > maxEventIDs {
		return fmt.Errorf("the capture has more than %d events or %d counters; record fewer at a time", maxEvents, maxEventIDs)
	}
	list := make([]uint64, ids.Len())
	for i := range list {
		list[i] = ids.At(i)
	}
	r.events.Add(&perfevent.Event{Attr: perfevent.ParseAttr(attr)}, list...)
	return nil
}

// readFeatures reads the optional sections. table has an entry for each bit of present.
func (r *reader) readFeatures(file []byte, present perfevent.Words, table []byte) {
	c, damaged := perfevent.Cursor{Rest: table}, 0
	for feature := range setBits(present) {
		if data, ok := section(file, &c); !ok || !r.readFeature(feature, data) {
			damaged++
		}
	}
	if damaged > 0 {
		r.warn("%d optional header sections are cut short or damaged; build IDs or event names may be missing", damaged)
	}
}

func setBits(words perfevent.Words) iter.Seq[uint64] {
	return func(yield func(uint64) bool) {
		for i := range words.Len() {
			for rest := words.At(i); rest != 0; rest &= rest - 1 {
				if !yield(uint64(64*i + bits.TrailingZeros64(rest))) {
					return
				}
			}
		}
	}
}

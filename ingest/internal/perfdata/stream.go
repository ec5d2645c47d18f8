package perfdata

import (
	"bufio"
	"bytes"
	"context"
	"errors"
	"fmt"
	"io"

	"github.com/fleetprof/fleetprof/ingest/internal/perfevent"
	"github.com/fleetprof/fleetprof/internal/format/unpack"
)

// The record types that perf itself writes, PERF_RECORD_* in perf.
const (
	recordAttr        = 64
	recordEventType   = 65
	recordTracingData = 66
	recordBuildID     = 67
	recordRound       = 68
	recordTraceInfo   = 70
	recordAuxtrace    = 71
	recordThreadMap   = 73
	recordEventUpdate = 78
	recordTimeConv    = 79
	recordFeature     = 80
	recordCompressed  = 81
	recordCompressed2 = 83

	// recordTraceStart is the kernel's PERF_RECORD_ITRACE_START.
	recordTraceStart = 12
	// The last types of the kernel and of perf that are known to be safe to pass over.
	lastKernelRecord = 22
	lastPerfRecord   = 85
	// From here on types are simpleperf's. Their headers hold a 32-bit size.
	firstSimpleperfRecord = 32768
)

const (
	bufferBytes = 256 << 10
	// maxTakenBytes is above the AUX buffer that perf is given for one CPU.
	maxTakenBytes = 256 << 20
)

// errDamaged means that no record can be found beyond this point.
var errDamaged = errors.New("a record is damaged")

// source hands out the bytes of a run of records.
type source interface {
	// peek returns the next n bytes, or fewer and an error. They are valid until the next peek.
	peek(n int) ([]byte, error)
	skip(n int) error
	// take returns the next n bytes, or fewer and an error, and moves past them. They stay valid.
	take(n uint64) ([]byte, error)
}

// memory is a source whose bytes stay valid.
type memory struct{ rest []byte }

func (m *memory) peek(n int) ([]byte, error) {
	if n > len(m.rest) {
		return m.rest, io.EOF
	}
	return m.rest[:n], nil
}

func (m *memory) skip(n int) error {
	if n > len(m.rest) {
		m.rest = nil
		return io.EOF
	}
	m.rest = m.rest[n:]
	return nil
}

func (m *memory) take(n uint64) ([]byte, error) {
	data := m.rest[:min(n, uint64(len(m.rest)))]
	if m.rest = m.rest[len(data):]; uint64(len(data)) < n {
		return data, io.EOF
	}
	return data, nil
}

type buffered struct{ *bufio.Reader }

func (b buffered) peek(n int) ([]byte, error) { return b.Peek(n) }

func (b buffered) skip(n int) error {
	_, err := b.Discard(n)
	return err
}

func (b buffered) take(n uint64) ([]byte, error) {
	if n > maxTakenBytes {
		return nil, fmt.Errorf("%w: it claims %d MiB of trace data, and the limit in a pipe is %d", errDamaged, n>>20, maxTakenBytes>>20)
	}
	var data bytes.Buffer
	_, err := io.CopyN(&data, b, int64(n))
	return data.Bytes(), err
}

// nextRecord returns the next record of a source, or nil after passing over one that is only bulk data.
// It returns io.EOF between records and io.ErrUnexpectedEOF inside one.
func (s *stream) nextRecord(from source) (perfevent.Record, error) {
	header, err := from.peek(perfevent.HeaderBytes)
	if len(header) == 0 {
		return nil, err
	}
	if err != nil {
		return nil, inside(err)
	}
	kind, size := perfevent.Record(header).Type(), perfevent.Record(header).Size()
	if kind >= firstSimpleperfRecord && kind < 2*firstSimpleperfRecord {
		return nil, skipBulk(from, max(uint64(perfevent.Record(header).Misc())<<16|uint64(size), perfevent.HeaderBytes))
	}
	if size < perfevent.HeaderBytes {
		return nil, errDamaged
	}
	record, err := from.peek(size)
	if err != nil {
		return nil, inside(err)
	}
	switch c := perfevent.Record(record).Body(); kind { // These two are followed by data of their own.
	case recordAuxtrace:
		buffer := parseAuxBuffer(record)
		_ = from.skip(size) // They have been peeked at.
		return nil, s.takeTrace(buffer, from)
	case recordTracingData:
		return nil, skipBulk(from, uint64(size)+uint64(c.U32()))
	}
	return record, from.skip(size)
}

func skipBulk(from source, n uint64) error {
	for n > 0 {
		step := min(n, 1<<30)
		if err := from.skip(int(step)); err != nil {
			return inside(err)
		}
		n -= step
	}
	return nil
}

func inside(err error) error {
	if errors.Is(err, io.EOF) {
		return io.ErrUnexpectedEOF
	}
	return err
}

// stream reads the records of one file or pipe, those inside compressed records too.
//
// The payloads of all compressed records form one zstd stream, and a record may
// straddle two of them. So from the first of them on, the decompressor pulls
// the outer records, and the stream handles the plain ones among them as they pass.
type stream struct {
	ctx    context.Context
	outer  source
	stable bool
	handle func(r perfevent.Record, stable bool) error
	// takeTrace must move past the data of an AUXTRACE record.
	takeTrace func(auxBuffer, source) error

	inner        source
	decompressor io.ReadCloser
	payload      []byte
	// outerErr is why the outer records ended.
	outerErr error
	// time is that of the last record, for merging streams.
	time uint64
}

// step handles at least one record, or returns why there is none.
func (s *stream) step() error {
	if s.inner == nil {
		if err := s.stepOuter(); err != nil || len(s.payload) == 0 {
			return err
		}
		var err error
		if s.decompressor, err = unpack.Zstd(s.ctx, s, s.payload); err != nil {
			return err
		}
		s.inner = buffered{bufio.NewReaderSize(s.decompressor, bufferBytes)}
	}
	record, err := s.nextRecord(s.inner)
	switch {
	case record != nil:
		return s.handle(record, false)
	case err == nil:
		return nil
	case errors.As(err, new(stopped)):
		return err
	case s.outerErr != nil: // perf never ends its zstd frame, so the decompressor's complaint means nothing.
		return s.outerErr
	}
	return fmt.Errorf("%w: zstd: %w", errDamaged, err)
}

func (s *stream) stepOuter() error {
	record, err := s.nextRecord(s.outer)
	if record == nil {
		return err
	}
	switch c := record.Body(); record.Type() {
	case recordCompressed:
		s.payload = c.Rest
	case recordCompressed2:
		if s.payload = c.Bytes(c.U64()); c.Short {
			return errDamaged
		}
	default:
		return s.handle(record, s.stable)
	}
	return nil
}

// Read gives the decompressor its input.
func (s *stream) Read(p []byte) (int, error) {
	for len(s.payload) == 0 {
		if s.outerErr == nil {
			s.outerErr = s.stepOuter()
		}
		if s.outerErr != nil {
			return 0, io.EOF
		}
	}
	n := copy(p, s.payload)
	s.payload = s.payload[n:]
	return n, nil
}

func (s *stream) close() {
	if s.decompressor != nil {
		s.decompressor.Close()
	}
}

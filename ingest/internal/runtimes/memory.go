package runtimes

import (
	"bytes"
	"encoding/binary"
	"errors"
)

var (
	// ErrUnmapped means that nothing readable lies at an address, as behind a stale pointer.
	ErrUnmapped = errors.New("no memory at that address")
	// ErrAllowance means that a reader has read as much as one call may.
	ErrAllowance = errors.New("too much to read")
)

// Span is some bytes of a process.
type Span struct {
	Address uint64
	Into    []byte
}

// Source reads a process's memory.
type Source interface {
	// Read fills all spans, in one system call. Any error but [ErrUnmapped] holds for the whole process.
	Read(spans []Span) error
}

// Allowance bounds the work of one call of a reader.
type Allowance struct{ Reads, Bytes int }

// Memory reads little-endian values within an allowance, so that no loop over a process's pointers is endless.
//
// A read that fails gives zeros, and its error is kept. So a reader may follow several pointers and then check once.
type Memory struct {
	source    Source
	wordBytes int
	left      Allowance
	err       error

	span  [1]Span
	value [8]byte
}

// NewMemory returns a memory with no allowance yet.
func NewMemory(source Source, wordBytes int) *Memory {
	return &Memory{source: source, wordBytes: wordBytes}
}

// Allow replaces the allowance, and forgets any error.
func (m *Memory) Allow(a Allowance) { m.left, m.err = a, nil }

// Left returns the rest of the allowance.
func (m *Memory) Left() Allowance { return m.left }

// TakeErr returns the first error since it was last called, and forgets it.
func (m *Memory) TakeErr() error {
	err := m.err
	m.err = nil
	return err
}

// ReadSpans fills all spans at nearly one instant, and reports whether it could.
func (m *Memory) ReadSpans(spans []Span) bool {
	m.left.Reads = max(m.left.Reads-1, -1)
	for _, span := range spans {
		m.left.Bytes = max(m.left.Bytes-len(span.Into), -1)
	}
	err := ErrAllowance
	if m.left.Reads >= 0 && m.left.Bytes >= 0 {
		err = m.source.Read(spans)
	}
	if err == nil {
		return true
	}
	for _, span := range spans {
		clear(span.Into)
	}
	if m.err == nil {
		m.err = err
	}
	return false
}

// Read fills into, and reports whether it could.
func (m *Memory) Read(address uint64, into []byte) bool {
	m.span[0] = Span{address, into}
	return m.ReadSpans(m.span[:])
}

// Uint returns an unsigned number of up to 8 bytes.
func (m *Memory) Uint(address uint64, size int) uint64 {
	clear(m.value[:])
	m.Read(address, m.value[:size])
	return binary.LittleEndian.Uint64(m.value[:])
}

// Word returns a pointer, or a number of its size.
func (m *Memory) Word(address uint64) uint64 { return m.Uint(address, m.wordBytes) }

// CString returns the text before the first zero byte, or its first [MaxTextBytes].
func (m *Memory) CString(address uint64) string {
	const step = 128 // It divides every page size, so no read reaches into a page that the text does not.
	var text []byte
	for len(text) < MaxTextBytes {
		part := make([]byte, step-address%step)
		m.Read(address, part)
		if before, _, ended := bytes.Cut(part, []byte{0}); ended {
			return string(append(text, before...))
		}
		text, address = append(text, part...), address+uint64(len(part))
	}
	return string(text[:MaxTextBytes])
}

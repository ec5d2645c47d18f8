// Package jfr owns the container of Java Flight Recorder: chunks, the types that each declares,
// its constant pools and its events. What the events mean is left to the caller.
//
// Values are read in place, when they are asked for. No length in a file is trusted: work is
// bounded by the size of a chunk, and memory is asked for before it is taken.
package jfr

import (
	"bytes"
	"encoding/binary"
	"errors"
	"fmt"
	"math"
	"slices"
	"time"
)

// Magic begins each chunk, and so each file.
const Magic = "FLR\x00"

const (
	headerBytes = 68
	// The two types of event that describe the others.
	metadataEvent   = 0
	checkpointEvent = 1
	// stepsPerByte is several times what it takes to read all stacks of a real chunk.
	stepsPerByte = 64
	// maxChunkSpan bounds the times of a chunk that states no sound duration.
	maxChunkSpan = 366 * 24 * time.Hour
)

// ErrCutEarly means that a chunk ends before its types are declared, so that none of it can be read.
var ErrCutEarly = errors.New("the recording is cut short before its first readable event; copy it again, or write it anew with jcmd PID JFR.dump")

// Chunk is a part of a recording that stands alone.
type Chunk struct {
	Start time.Time
	// CutShort says that its end is missing, so that some of its events may lack their constants.
	CutShort bool

	// data ends with the last whole event.
	data           []byte
	duration       time.Duration
	startTicks     int64
	ticksPerSecond int64
	classes        map[int64]*class
	constants      map[constantKey]int

	reserve func(bytes int64) error
	steps   int64
	// err is the first fault. From then on every value is zero.
	err error
}

// Open reads the types and constants of the chunk with which data begins, and returns what follows it.
// reserve is asked before memory is taken.
func Open(data []byte, reserve func(bytes int64) error) (c *Chunk, rest []byte, err error) {
	if len(data) < headerBytes {
		return nil, nil, ErrCutEarly
	}
	if major, minor := binary.BigEndian.Uint16(data[4:]), binary.BigEndian.Uint16(data[6:]); major != 1 && major != 2 {
		return nil, nil, fmt.Errorf("the recording has version %d.%d of the format, and only 1 and 2 are read; record with OpenJDK 8u262 or later, or with async-profiler", major, minor)
	}
	word := func(at int) int64 { return int64(binary.BigEndian.Uint64(data[at:])) }
	size, metadataAt := word(8), word(24)
	c = &Chunk{Start: time.Unix(0, word(32)), duration: time.Duration(word(40)), startTicks: word(48), ticksPerSecond: word(56), reserve: reserve}
	// A writer fills in the size and the offsets when it flushes.
	if c.CutShort = size > int64(len(data)) || metadataAt == 0; c.CutShort {
		size = int64(len(data))
	}
	if c.duration <= 0 || c.duration > maxChunkSpan {
		c.duration = maxChunkSpan
	}
	if size < headerBytes || c.ticksPerSecond <= 0 || !c.CutShort && (metadataAt < headerBytes || metadataAt >= size) {
		return nil, nil, damaged(0, "its header is impossible")
	}
	c.data, c.steps = data[:size], stepsPerByte*size
	if c.CutShort {
		c.salvage()
	} else {
		c.readMetadata(int(metadataAt))
	}
	c.readConstants()
	return c, data[size:], c.err
}

// Next returns data from its next chunk on, or nothing. A JVM that was killed leaves events after the end of its chunk.
func Next(data []byte) []byte {
	if bytes.HasPrefix(data, []byte(Magic)) {
		return data
	}
	if at := bytes.Index(data, []byte(Magic+"\x00\x02\x00")); at >= 0 {
		return data[at:]
	}
	return nil
}

// salvage ends a chunk at its last whole event, and takes its types from the last declaration before that.
func (c *Chunk) salvage() {
	const maxDeclarations = 8 // An event that is none may have their type.
	var declarations []int
	end := headerBytes
	for end < len(c.data) {
		kind, _, next := c.eventAt(end)
		if c.err != nil {
			break
		}
		if kind == metadataEvent {
			declarations = append(declarations[max(len(declarations)-maxDeclarations+1, 0):], end)
		}
		end = next
	}
	c.data = c.data[:end]
	for _, at := range slices.Backward(declarations) {
		c.err = nil
		if c.readMetadata(at); !errors.As(c.err, new(damageError)) {
			return
		}
	}
	c.err = ErrCutEarly
}

// eventAt returns the type of an event, a cursor at its fields, and where it ends.
func (c *Chunk) eventAt(at int) (kind int64, fields cursor, end int) {
	fields = cursor{c, at}
	size, kind := fields.integer(), fields.integer()
	if size < int64(fields.at-at) || size > int64(len(c.data)-at) {
		c.fail(at, "an event has an impossible size")
		return 0, fields, len(c.data)
	}
	return kind, fields, at + int(size)
}

// Events visits the events in the order of the file, which is not that of time. It returns the chunk's first fault, or visit's.
func (c *Chunk) Events(visit func(Value) error) error {
	for at := headerBytes; at < len(c.data) && c.err == nil; {
		kind, fields, end := c.eventAt(at)
		if class := c.classes[kind]; class != nil && kind > checkpointEvent {
			if err := visit(Value{fields, class}); err != nil {
				return err
			}
		}
		at = end
	}
	return c.err
}

// TypeName returns the name of the type with an ID, or "".
func (c *Chunk) TypeName(id int64) string { return Value{class: c.classes[id]}.Type() }

// Span turns a number of ticks into time. A negative one is none.
func (c *Chunk) Span(ticks int64) time.Duration {
	nanos := math.Round(float64(max(ticks, 0)) * (1e9 / float64(c.ticksPerSecond)))
	return time.Duration(min(nanos, 1<<62))
}

// Time returns the time of a tick, or the nearest within the chunk.
func (c *Chunk) Time(ticks int64) time.Time {
	return c.Start.Add(min(c.Span(ticks-c.startTicks), c.duration))
}

// damageError is a fault of the file, as opposed to a want of memory.
type damageError struct {
	at   int
	what string
}

func damaged(at int, what string) error { return damageError{at, what} }

func (e damageError) Error() string {
	return fmt.Sprintf("the recording is damaged at byte %d of a chunk: %s; copy it again, or split off its sound chunks with jfr disassemble", e.at, e.what)
}

func (c *Chunk) fail(at int, what string) {
	if c.err == nil {
		c.err = damaged(at, what)
	}
}

// take asks for memory, and reports whether reading may go on.
func (c *Chunk) take(bytes int64) bool {
	if c.err == nil {
		c.err = c.reserve(bytes)
	}
	return c.err == nil
}

package dwarf

import (
	"bytes"
	"encoding/binary"
	"errors"
	"fmt"
	"math"
	"runtime"
	"runtime/debug"
	"strings"
	"unsafe"

	"github.com/fleetprof/fleetprof/internal/elfimage"
)

// malformed is the panic by which parsing gives up. Like a read past the end of
// a slice it ends in [attempt], which spares the inner loops a check for each byte.
type malformed struct{ error }

func fail(format string, args ...any) { panic(malformed{fmt.Errorf(format, args...)}) }

// attempt runs parse, and returns why it gave up.
func attempt(parse func()) (err error) {
	defer debug.SetPanicOnFault(debug.SetPanicOnFault(true))
	defer func() {
		switch cause := recover().(type) {
		case nil:
		case malformed:
			err = cause.error
		case runtime.Error:
			if err = cause; strings.Contains(cause.Error(), "out of range") {
				err = errors.New("an offset or length points past the end of its section")
			}
		default:
			panic(cause)
		}
	}()
	parse()
	return nil
}

// reader walks a section. The capacity of data is its length.
type reader struct {
	data      []byte
	at        int
	bigEndian bool
}

// position makes an offset safe as an int on 32-bit machines.
func position(offset uint64) int {
	if offset > math.MaxInt {
		fail("offset %#x is past the end of its section", offset)
	}
	return int(offset)
}

func (r *reader) left() int { return len(r.data) - r.at }

func (r *reader) skip(n uint64) {
	if r.at > len(r.data) || n > uint64(r.left()) {
		fail("%d bytes at %#x run past the end of their section", n, r.at)
	}
	r.at += int(n)
}

func (r *reader) byte() byte {
	b := r.data[r.at]
	r.at++
	return b
}

// fixed reads an integer of up to 8 bytes.
func (r *reader) fixed(size int) (value uint64) {
	data := r.data[r.at : r.at+size]
	r.at += size
	switch {
	case r.bigEndian:
		for _, b := range data {
			value = value<<8 | uint64(b)
		}
	case size == 4:
		value = uint64(binary.LittleEndian.Uint32(data))
	case size == 8:
		value = binary.LittleEndian.Uint64(data)
	default:
		for i, b := range data {
			value |= uint64(b) << (8 * i)
		}
	}
	return value
}

func (r *reader) uleb() (value uint64) {
	for shift := uint(0); ; shift += 7 {
		b := r.data[r.at]
		r.at++
		value |= uint64(b&0x7f) << shift
		if b < 0x80 {
			return value
		}
	}
}

func (r *reader) sleb() int64 {
	start := r.at
	value := int64(r.uleb())
	if unused := 64 - 7*(r.at-start); unused > 0 {
		return value << unused >> unused
	}
	return value
}

// text reads a string that ends in a zero byte.
func (r *reader) text() []byte {
	rest := r.data[r.at:]
	length := bytes.IndexByte(rest, 0)
	if length < 0 {
		fail("the string at %#x has no end", r.at)
	}
	r.at += length + 1
	return rest[:length]
}

// name returns a string as a view of the section: most are met in many units, and copied only by the index.
// One that is absurdly long counts as absent.
func (r *reader) name() string {
	rest := r.data[r.at:]
	return unsafe.String(unsafe.SliceData(rest), max(0, bytes.IndexByte(rest[:min(len(rest), elfimage.MaxNameBytes)], 0)))
}

// enter reads an initial length (section 7.4), confines the reader to what it spans, and returns the size of an offset.
func (r *reader) enter() (offsetBytes int) {
	length, offsetBytes := r.fixed(4), 4
	if length == math.MaxUint32 {
		length, offsetBytes = r.fixed(8), 8
	}
	start := r.at
	r.skip(length)
	r.data, r.at = r.data[:r.at:r.at], start
	return offsetBytes
}

package jfr

import (
	"strings"
	"unicode/utf16"
)

// The first byte of a string tells how the rest is written.
const (
	nullString = iota
	emptyString
	pooledString
	utf8String
	utf16String
	latin1String
)

// maxNesting is far above that of the JDK's types and their declarations, which nest 5 deep.
const maxNesting = 32

// cursor is a place in a chunk. Reading past the end is a fault of the chunk, and gives zeros.
type cursor struct {
	chunk *Chunk
	at    int
}

// work counts steps, and reports whether reading may go on. Types may be empty and constants are shared, so bytes alone bound nothing.
func (r *cursor) work(steps int) bool {
	if r.chunk.steps -= int64(steps); r.chunk.steps < 0 {
		r.chunk.fail(r.at, "it takes far more work to read than its size explains")
	}
	return r.chunk.err == nil
}

func (r *cursor) bytes(n int) []byte {
	if n > len(r.chunk.data)-r.at {
		r.chunk.fail(r.at, "a value runs past the end")
		return nil
	}
	r.at += n
	return r.chunk.data[r.at-n : r.at]
}

func (r *cursor) byte() byte {
	if b := r.bytes(1); b != nil {
		return b[0]
	}
	return 0
}

// integer reads seven bits from each byte, and all eight from the ninth.
func (r *cursor) integer() (n int64) {
	for shift := 0; shift < 56; shift += 7 {
		b := r.byte()
		if n |= int64(b&0x7f) << shift; b < 0x80 {
			return n
		}
	}
	return n | int64(r.byte())<<56
}

// count reads the length of something whose items take a byte or more each.
func (r *cursor) count() int {
	n := r.integer()
	if n < 0 || n > int64(len(r.chunk.data)-r.at) {
		r.chunk.fail(r.at, "a length runs past the end")
		return 0
	}
	return int(n)
}

// text reads a string of the given encoding, other than a pooled one.
func (r *cursor) text(encoding byte) string {
	const bytesPerStep = 8
	switch encoding {
	case nullString, emptyString:
		return ""
	case utf8String, utf16String, latin1String:
	default:
		r.chunk.fail(r.at, "a string has an unknown encoding")
		return ""
	}
	n := r.count()
	if !r.work(n/bytesPerStep) || !r.chunk.takeForText(n) {
		return ""
	}
	switch encoding {
	case utf8String:
		return string(r.bytes(n))
	case latin1String:
		var text strings.Builder
		for _, b := range r.bytes(n) {
			text.WriteRune(rune(b))
		}
		return text.String()
	}
	units := make([]uint16, n)
	for i := range units {
		units[i] = uint16(r.integer())
	}
	return string(utf16.Decode(units))
}

// takeForText asks for the memory in which a long string is decoded. Short ones are the caller's to count, if it keeps them.
func (c *Chunk) takeForText(length int) bool {
	const short, bytesPerUnit = 1 << 10, 12
	return length <= short || c.take(bytesPerUnit*int64(length))
}

func (r *cursor) skipText() {
	switch encoding := r.byte(); encoding {
	case pooledString:
		r.integer()
	case utf8String, latin1String:
		r.bytes(r.count())
	case utf16String:
		for n := r.count(); n > 0 && r.work(1); n-- {
			r.integer()
		}
	default:
		r.text(encoding)
	}
}

func (r *cursor) skipValue(c *class, depth int) {
	switch c.layout {
	case layoutInteger:
		r.integer()
	case layoutFixed:
		r.bytes(c.width)
	case layoutString:
		r.skipText()
	case layoutFields:
		if depth > maxNesting {
			r.chunk.fail(r.at, "a type contains itself")
		}
		for i := 0; i < len(c.fields) && r.work(1); i++ {
			r.skipField(&c.fields[i], depth+1)
		}
	}
}

func (r *cursor) skipField(f *field, depth int) {
	n := 1
	if f.array {
		n = r.count()
	}
	for ; n > 0 && r.work(1); n-- {
		r.skipItem(f, depth)
	}
}

func (r *cursor) skipItem(f *field, depth int) {
	if f.pooled {
		r.integer()
	} else {
		r.skipValue(f.class, depth)
	}
}

package cfi

// reader reads little-endian fields. After a read past the end it is damaged, and gives zeros.
type reader[T []byte | string] struct {
	data    T
	at      int
	damaged bool
}

func (r *reader[T]) more() bool { return r.at < len(r.data) }

func (r *reader[T]) fail() { r.at, r.damaged = len(r.data), true }

func (r *reader[T]) take(n uint64) T {
	if n > uint64(len(r.data)-r.at) {
		r.fail()
		return r.data[:0]
	}
	r.at += int(n)
	return r.data[r.at-int(n) : r.at]
}

func (r *reader[T]) u8() byte {
	if !r.more() {
		r.fail()
		return 0
	}
	r.at++
	return r.data[r.at-1]
}

func (r *reader[T]) unsigned(size int) (value uint64) {
	field := r.take(uint64(size))
	for i := len(field) - 1; i >= 0; i-- {
		value = value<<8 | uint64(field[i])
	}
	return value
}

func (r *reader[T]) signed(size int) int64 {
	shift := 64 - 8*size
	return int64(r.unsigned(size)) << shift >> shift
}

func (r *reader[T]) leb() (value uint64, bits uint) {
	for ; bits < 70; bits += 7 {
		b := r.u8()
		if value |= uint64(b&0x7f) << bits; b < 0x80 {
			return value, min(bits+7, 64)
		}
	}
	r.fail()
	return 0, 64
}

func (r *reader[T]) uleb() uint64 {
	value, _ := r.leb()
	return value
}

func (r *reader[T]) sleb() int64 {
	value, bits := r.leb()
	return int64(value) << (64 - bits) >> (64 - bits)
}

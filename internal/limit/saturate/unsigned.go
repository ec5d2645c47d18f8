package saturate

import (
	"math"
	"math/bits"
)

// AddUnsigned returns a + b.
func AddUnsigned(a, b uint64) uint64 {
	if sum, carry := bits.Add64(a, b, 0); carry == 0 {
		return sum
	}
	return math.MaxUint64
}

// MultiplyUnsigned returns a × b.
func MultiplyUnsigned(a, b uint64) uint64 {
	if high, low := bits.Mul64(a, b); high == 0 {
		return low
	}
	return math.MaxUint64
}

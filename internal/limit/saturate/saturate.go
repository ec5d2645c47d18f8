// Package saturate owns arithmetic on counts that stays at the largest or smallest number instead of wrapping.
package saturate

import (
	"math"
	"math/bits"
)

// Add returns a + b.
func Add(a, b int64) int64 {
	sum := a + b
	if (sum > a) != (b > 0) {
		return math.MaxInt64 ^ (b >> 63)
	}
	return sum
}

// Multiply returns a × b. Neither may be negative.
func Multiply(a, b int64) int64 {
	high, low := bits.Mul64(uint64(a), uint64(b))
	if high != 0 || low > math.MaxInt64 {
		return math.MaxInt64
	}
	return int64(low)
}

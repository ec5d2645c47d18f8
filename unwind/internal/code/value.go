package code

import "github.com/fleetprof/fleetprof/unwind/internal/rule"

type kind uint8

const (
	unknown  kind = iota
	constant      // n
	initial       // what register base held when the search began, plus n
	loaded        // the word that was at initial(base) + n, plus after
	nested        // the word that was at loaded(base, n, after), as when sp itself is saved
	imported      // the word of writable data at n, such as a GOT entry
	indexed       // n plus an unknown multiple of 1<<shift
	entry         // some entry of the table at n, shifted; if based, plus n + after
)

// value is what we know of a register or a stack word.
// With more than four fields, the compiler would not keep one in registers.
type value struct {
	kind kind
	base uint8
	details
	n int64
}

// details are what only some kinds of value have.
type details struct {
	shift uint8
	// width is the size of a table's entries, negated if they are signed.
	width int8
	based bool
	after int32
}

// No frame is this large, and sums of offsets below it fit a rule.
const maxOffset = 1 << 28

func number[T int | int32 | int64 | uint32 | uint64](n T) value {
	return value{kind: constant, n: int64(n)}
}

func initialOf(register uint8) value { return value{kind: initial, base: register} }

func (v value) plus(n int64) value {
	near := func(n int64) bool { return -maxOffset < n && n < maxOffset }
	switch {
	case n == 0:
	case v.kind == constant, v.kind == indexed, v.kind == initial && near(v.n+n):
		v.n += n
	case v.kind == loaded && near(int64(v.after)+n):
		v.after += int32(n)
	case v.kind == entry && !v.based:
		v.based, v.after = true, int32(n-v.n)
	default:
		return value{}
	}
	return v
}

func (v value) shifted(by uint8) value {
	switch {
	case by == 0:
		return v
	case v.kind == constant:
		return number(v.n << by)
	case v.kind == entry && !v.based:
		v.shift += by
		return v
	default:
		return value{kind: indexed, details: details{shift: by}}
	}
}

func sum(a, b value) value {
	switch {
	case b.kind == constant:
		return a.plus(b.n)
	case a.kind == constant:
		return b.plus(a.n)
	default:
		return value{}
	}
}

func difference(a, b value) value {
	if b.kind != constant {
		return value{}
	}
	return a.plus(-b.n)
}

// element returns the address base + index<<shift, where a fixed base is taken for a table.
func element(base, index value, shift uint8) value {
	if base.kind == constant && index.kind != constant {
		return value{kind: indexed, details: details{shift: shift}, n: base.n}
	}
	return sum(base, index.shifted(shift))
}

// place says where a walk finds the value, given the registers at the start of the search.
func (v value) place() rule.Place {
	switch v.kind {
	case initial:
		return rule.Place{Base: v.base, Offset: int32(v.n)}
	case loaded:
		return rule.Place{Base: v.base, Offset: int32(v.n), Load: true, After: v.after}
	default:
		return rule.In(rule.Lost)
	}
}

// placeBeside is like place, and can also express a word near a CFA that is itself loaded.
func (v value) placeBeside(cfa value) rule.Place {
	if v.kind == nested && cfa.kind == loaded && v.base == cfa.base && v.n == cfa.n {
		return rule.At(rule.CFA, v.after-cfa.after)
	}
	return v.place()
}

// field returns the bits of an instruction from high down to low.
func field(word uint32, high, low uint) uint32 { return word >> low & (1<<(high-low+1) - 1) }

// signedField is like field, with the high bit as the sign.
func signedField(word uint32, high, low uint) int64 {
	return int64(int32(word<<(31-high)) >> (31 - high + low))
}

func isSet(word uint32, bit uint) bool { return word>>bit&1 != 0 }

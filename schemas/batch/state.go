package batch

import (
	"encoding/binary"
	"errors"
	"math"
	"math/bits"
	"slices"

	"github.com/fleetprof/fleetprof/internal/format/statecode"
	"github.com/fleetprof/fleetprof/internal/machine"
)

// RegisterVG is where [Registers] keeps arm64's vector granule, DWARF's register 46.
const RegisterVG = 33

// Registers holds a task's user registers by DWARF number. See also [Arch.PC].
type Registers struct {
	Values [RegisterVG + 1]uint64
	// Known has bit n set if Values[n] was recorded and kept.
	Known uint64
}

// Set records the value of register n. It ignores the -1 of an unknown architecture.
func (r *Registers) Set(n int, value uint64) {
	if n < 0 {
		return
	}
	r.Values[n] = value
	r.Known |= 1 << n
}

// Has reports whether the value of register n is known.
func (r *Registers) Has(n int) bool { return n >= 0 && r.Known&(1<<n) != 0 }

// Word is one word of a stack copy. Slot counts words from the stack pointer.
type Word struct {
	Slot  uint32
	Value uint64
}

// stateLayout returns what the encoding of a state depends on: the register
// that is written first, as the stack pointer, and the size of a stack word.
func stateLayout(arch Arch) (spNumber, wordBytes int) {
	if known := machine.Of(arch); known != nil {
		return int(known.SP), int(known.WordBytes)
	}
	// The format fixes these for an unknown architecture. They serve only to tell whole states from damaged ones.
	return 7, 8
}

// AppendState appends one state to dst, as Samples.States holds it. The stack
// copy was stackWords long, and kept lists those to send, in rising order.
func AppendState(dst []byte, arch Arch, registers *Registers, stackWords int, kept []Word) []byte {
	spNumber, wordBytes := stateLayout(arch)
	dst, cursor := statecode.AppendHead(dst, registers.Values[:], registers.Known, spNumber, stackWords)
	dst, _ = statecode.AppendWords(dst, kept, cursor.Next, uint64(wordBytes), cursor)
	return dst
}

// State is the registers and the sparse stack copy of one sample.
// Reuse one State for many samples: decoding then allocates nothing.
type State struct {
	Registers

	stackStart uint64
	wordShift  uint8
	// For each slot of the copy, 1 + its place in values, or 0 if it was dropped.
	places []uint16
	values []uint64
	// unread holds the words from the slot nextSlot on, which places has yet to be told of.
	unread   varints
	nextSlot uint64
}

// WordStatus says whether a stack word is known, or why not.
type WordStatus uint8

// The results of [State.Word].
const (
	WordKnown WordStatus = iota
	// WordDropped lies in the copy but was not sent. It is unknown, not zero.
	WordDropped
	// WordPastCopy lies above the end of the copy.
	WordPastCopy
	// WordInvalid lies below the stack pointer, is not aligned with it, or lies past damage that [State.DecodeOnDemand] left unread.
	WordInvalid
)

// Word returns the stack word at a run-time address.
func (s *State) Word(address uint64) (uint64, WordStatus) {
	offset := address - s.stackStart
	slot := offset >> (s.wordShift & 63)
	if address < s.stackStart || slot<<(s.wordShift&63) != offset {
		return 0, WordInvalid
	}
	if slot >= uint64(len(s.places)) {
		return 0, WordPastCopy
	}
	if slot >= s.nextSlot {
		const wordsAhead = 32
		if s.decodeWords(slot + wordsAhead); slot >= s.nextSlot {
			return 0, WordInvalid
		}
	}
	if place := s.places[slot]; place != 0 {
		return s.values[place-1], WordKnown
	}
	return 0, WordDropped
}

// StackBytes returns the length of the stack copy, dropped words included.
func (s *State) StackBytes() int { return len(s.places) << s.wordShift }

var errDamagedState = errors.New("damaged registers or stack words")

// Decode replaces s by the state in data. For an unknown architecture nothing says what the
// numbers mean, so data is only checked for damage, and s is left with no registers and no stack.
func (s *State) Decode(arch Arch, data []byte) error {
	if err := s.DecodeOnDemand(arch, data); err != nil {
		return err
	}
	return s.decodeRest()
}

// DecodeOnDemand is [State.Decode] that leaves each stack word in data until [State.Word] is asked for it or a higher one.
// A walk never reads what lies above the outermost frame, such as a program's arguments. data must not change meanwhile.
func (s *State) DecodeOnDemand(arch Arch, data []byte) error {
	spNumber, wordBytes := stateLayout(arch)
	s.unread, s.nextSlot = varints{data: data}, 0
	in := &s.unread
	known, sp, stackWords := in.next(), in.next(), in.next()
	s.wordShift = uint8(bits.TrailingZeros(uint(wordBytes)))
	if known>>len(s.Values) != 0 || stackWords > MaxStackBytes>>s.wordShift {
		return errDamagedState
	}
	s.Known, s.Values[spNumber], s.stackStart = known, sp, sp
	s.places = slices.Grow(s.places[:0], int(stackWords))[:stackWords]
	clear(s.places)
	s.values = slices.Grow(s.values[:0], len(s.places))

	for rest := known &^ (1 << spNumber); rest != 0; rest &= rest - 1 {
		s.Values[bits.TrailingZeros64(rest)] = in.value(in.next(), sp)
	}
	if in.damaged {
		return errDamagedState
	}
	if machine.Of(arch) == nil {
		if err := s.decodeRest(); err != nil {
			return err
		}
		s.Registers, s.stackStart, s.places = Registers{}, 0, s.places[:0]
	}
	return nil
}

// Extend lengthens the stack copy of a state that was just decoded, by [Sample.EarlierWords].
// Those were copied with earlier samples of the thread, and may be stale. So walk the state without them first,
// and believe a second walk only if it begins with the same frames and reaches the outermost one.
// After an error, decode the state again.
func (s *State) Extend(earlierWords []byte) error {
	if err := s.decodeRest(); err != nil {
		return err
	}
	s.unread, s.nextSlot = varints{data: earlierWords}, uint64(len(s.places))
	added := s.unread.next()
	// The bound on the bytes keeps each value's place within 16 bits.
	if added > statecode.MaxEarlierBytes>>s.wordShift || len(earlierWords) > MaxStackBytes {
		return errDamagedState
	}
	s.places = append(s.places, make([]uint16, added)...)
	s.values = slices.Grow(s.values, int(added))
	return s.decodeRest()
}

func (s *State) decodeRest() error {
	if s.decodeWords(math.MaxUint64); s.unread.damaged {
		return errDamagedState
	}
	s.unread = varints{}
	return nil
}

// decodeWords reads words until nextSlot is past last, or it meets damage.
func (s *State) decodeWords(last uint64) {
	in, slots := &s.unread, uint64(len(s.places))
	for s.nextSlot <= last && !in.damaged {
		if in.at == len(in.data) {
			s.nextSlot = slots
			return
		}
		s.nextSlot = s.decodeShort(in, s.nextSlot, min(last, slots))
		tag := in.next()
		slot := s.nextSlot + tag>>1
		value := in.value(tag, s.stackStart+slot<<s.wordShift)
		if in.damaged = in.damaged || slot >= slots; !in.damaged {
			s.values = append(s.values, value)
			s.places[slot], s.nextSlot = uint16(len(s.values)), slot+1
		}
	}
}

// decodeShort reads words from slot up to limit while they have the common form, a tag of one byte and a
// value of up to eight, and returns the next slot. It leaves the last word, so one always follows.
// Neither a word's kind nor its length can be predicted, so it does not branch on them.
func (s *State) decodeShort(in *varints, slot, limit uint64) uint64 {
	data, at, far, values, places := in.data, in.at, in.far, s.values[:cap(s.values)], s.places[:limit]
	n := len(s.values)
	for ; at+9 < len(data); slot++ {
		tag, raw := uint64(data[at]), binary.LittleEndian.Uint64(data[at+1:at+9])
		ends := ^raw & statecode.Continuations
		if tag >= 0x80 || ends == 0 || slot+tag>>1 >= uint64(len(places)) {
			break
		}
		slot, at = slot+tag>>1, at+2+bits.TrailingZeros64(ends)>>3
		raw &= ends ^ (ends - 1)
		raw = raw&0x007f007f007f007f | raw>>1&0x3f803f803f803f80
		raw = raw&0x00003fff00003fff | raw>>2&0x0fffc0000fffc000
		raw = raw&0xfffffff | raw>>4&0x00fffffff0000000
		delta, near := raw>>1^-(raw&1), -(tag & 1)
		far += delta &^ near
		values[n] = far ^ (far^(s.stackStart+slot<<(s.wordShift&63)+delta))&near
		n++
		places[slot] = uint16(n)
	}
	in.at, in.far, s.values = at, far, values[:n]
	return slot
}

// varints reads the numbers of a state. After damage it stands at the end and gives zeros.
type varints struct {
	data    []byte
	at      int
	far     uint64
	damaged bool
}

func (in *varints) next() uint64 {
	value, n := binary.Uvarint(in.data[in.at:])
	if n <= 0 {
		in.at, in.damaged = len(in.data), true
		return 0
	}
	in.at += n
	return value
}

func (in *varints) value(tag, here uint64) uint64 {
	zigzag := in.next()
	delta := zigzag>>1 ^ -(zigzag & 1)
	if tag&1 != 0 {
		return here + delta
	}
	in.far += delta
	return in.far
}

package columns

import (
	"slices"

	"github.com/apache/arrow/go/v17/arrow"
	"github.com/zeebo/xxh3"

	"github.com/fleetprof/fleetprof/internal/format/folded"
	"github.com/fleetprof/fleetprof/internal/table/dense"
)

// Stacks builds those columns of one record that follow from its stacks, with an entry for each stack.
//
// The caller numbers all its frames, and has each field of them as a [Leaf]. The record's lists then
// hold each frame once, and share the picks that say where it stands. The zero value is ready to use.
type Stacks struct {
	frames, names subset
	// nameOf holds a position in names for each of frames, and escaped each of names as it stands in a folded stack, with its separator.
	nameOf  []int32
	escaped Dictionary
	// picks holds the stacks end to end, as positions in frames, and ends where each stack's end.
	picks, ends []int32
	foldedBytes int
	// shared is a copy of those two, which the record keeps.
	shared Compact

	// spelled and codes are memory that spelling reuses.
	spelled dense.Table[xxh3.Uint128, int32]
	codes   []int32
}

// SharedCallers counts the outermost frames that two stacks, leaf first, have in common.
func SharedCallers[Frame comparable](a, b []Frame) (shared int) {
	for shared < min(len(a), len(b)) && a[len(a)-1-shared] == b[len(b)-1-shared] {
		shared++
	}
	return shared
}

// subset numbers some of many things anew, in the order of their arrival.
type subset struct {
	members []int32
	// numbers holds for each thing 1 + its position in members, or 0.
	numbers []int32
}

func (s *subset) allow(things int) {
	if missing := things - len(s.numbers); missing > 0 {
		s.numbers = append(s.numbers, make([]int32, missing)...)
	}
}

func (s *subset) add(thing int32) {
	s.members = append(s.members, thing)
	s.numbers[thing] = int32(len(s.members))
}

func (s *subset) reset() {
	for _, thing := range s.members {
		s.numbers[thing] = 0
	}
	s.members = s.members[:0]
}

// Reset starts another record. The last one keeps its columns.
func (s *Stacks) Reset() {
	s.frames.reset()
	s.names.reset()
	s.nameOf, s.escaped = s.nameOf[:0], Dictionary{s.escaped.Offsets[:0], s.escaped.Bytes[:0]}
	s.picks, s.ends, s.foldedBytes, s.shared = s.picks[:0], s.ends[:0], 0, Compact{}
}

// Add appends a stack, leaf first. functions has the name of every frame.
func (s *Stacks) Add(stack []int32, functions *Leaf) {
	s.frames.allow(functions.Len())
	start := len(s.picks)
	if cap(s.picks) < start+len(stack) { // Doubling copies less than append would.
		s.picks = slices.Grow(s.picks, start+len(stack))
	}
	s.picks = s.picks[:start+len(stack)]
	picks, numbers, foldedBytes := s.picks[start:], s.frames.numbers, 0
	for i, frame := range stack {
		if numbers[frame] == 0 {
			s.addFrame(frame, functions)
		}
		picks[i] = numbers[frame] - 1
		foldedBytes += s.escaped.size(s.nameOf[picks[i]])
	}
	s.ends, s.foldedBytes = append(s.ends, int32(len(s.picks))), s.foldedBytes+foldedBytes
}

func (s *Stacks) addFrame(frame int32, functions *Leaf) {
	s.frames.add(frame)
	s.names.allow(functions.Dictionary.Len())
	name := functions.Int32s[frame]
	if s.names.numbers[name] == 0 {
		s.names.add(name)
		s.escaped.Bytes = append(append(s.escaped.Bytes, folded.Escape(functions.Dictionary.Text(name))...), folded.Separator)
		s.escaped.End()
	}
	s.nameOf = append(s.nameOf, s.names.numbers[name]-1)
}

// Frames counts the frames of all stacks.
func (s *Stacks) Frames() int { return len(s.picks) }

// IsFull reports whether the record has no room for another stack.
func (s *Stacks) IsFull() bool {
	return len(s.picks) >= MaxDistinctFrames || s.foldedBytes >= MaxFoldedBytes
}

func (s *Stacks) stack(i int) []int32 {
	if i == 0 {
		return s.picks[:s.ends[0]]
	}
	return s.picks[s.ends[i-1]:s.ends[i]]
}

// List returns one field of the stacks' frames. No stack may be added after it.
func (s *Stacks) List(field *Leaf) Compact {
	if s.shared.Entries.Offsets == nil {
		s.shared = Compact{Entries: Column{Offsets: append([]int32{0}, s.ends...)}, Picks: slices.Clone(s.picks)}
	}
	list := s.shared
	list.Entries.Leaves = []Leaf{field.Take(s.frames.members)}
	return list
}

// Leaves returns the name of each stack's leaf, or the text with the code none if it has no frames.
func (s *Stacks) Leaves(functions *Leaf, none int32) Compact {
	codes := make([]int32, len(s.ends))
	for i := range codes {
		if codes[i] = none; len(s.stack(i)) > 0 {
			codes[i] = functions.Int32s[s.frames.members[s.stack(i)[0]]]
		}
	}
	return Compact{Entries: Scalar(Leaf{Int32s: codes, Dictionary: functions.Dictionary})}
}

// Folded returns each stack as folded text, in the memory of texts.
func (s *Stacks) Folded(texts *Dictionary) Compact { return s.spell(texts, s.nameOf, &s.escaped, 1) }

// Letters returns a letter for each frame of each stack, root first, in the memory of texts.
func (s *Stacks) Letters(texts *Dictionary, letters *Leaf) Compact {
	return s.spell(texts, letters.Take(s.frames.members).Int32s, alphabet, 0)
}

// alphabet has each byte as the text with that code.
var alphabet = func() *Dictionary {
	letters := new(Dictionary)
	for letter := range 256 {
		letters.Add(string([]byte{byte(letter)}))
	}
	return letters
}()

// spell joins the pieces of each stack's frames, root first, less the last piece's separator. Many
// stacks differ only in their lines, so it finds those by the pieces' codes, and spells one of them.
func (s *Stacks) spell(texts *Dictionary, pieceOf []int32, pieces *Dictionary, separatorBytes int) Compact {
	s.spelled.Reset()
	codes, size := make([]int32, len(s.ends)), 0
	for i := range codes {
		s.codes = gather(s.codes, pieceOf, s.stack(i))
		hash := xxh3.Hash128(arrow.GetBytes(s.codes))
		code, isNew := s.spelled.Place(hash.Lo, hash)
		if codes[i] = code; isNew {
			s.spelled.Values[code] = int32(i)
			for _, piece := range s.codes {
				size += pieces.size(piece)
			}
		}
	}
	texts.Offsets, texts.Bytes = slices.Grow(texts.Offsets[:0], len(s.spelled.Values)+1), slices.Grow(texts.Bytes[:0], size)
	for _, first := range s.spelled.Values {
		text, stack := texts.Bytes, s.stack(int(first))
		for _, pick := range slices.Backward(stack) {
			text = append(text, pieces.Text(pieceOf[pick])...)
		}
		texts.Bytes = text[:len(text)-min(len(stack), separatorBytes)]
		texts.End()
	}
	return Compact{Entries: Scalar(Leaf{Int32s: codes, Dictionary: texts})}
}

package merge

import (
	"cmp"
	"hash/maphash"
	"slices"
	"strings"

	"github.com/fleetprof/fleetprof/internal/table/columns"
	"github.com/fleetprof/fleetprof/internal/table/dense"
)

// bytesPerPlace is what a [dense.Table] of hashes takes for one, with its spare room.
const bytesPerPlace = 36

// textSeed is random, so producers cannot choose texts that collide.
var textSeed = maphash.MakeSeed()

// distinct numbers hashes in the order of their arrival.
type distinct struct{ dense.Table[uint64, struct{}] }

func (d *distinct) place(hash uint64) (place int32, isNew bool) { return d.Place(hash, hash) }

// entries holds the distinct rows of some columns, such as the series or the frames of many records.
// It knows a row by a hash of its values, which unlike the codes of its texts is the same in every record.
type entries struct {
	names   []string
	columns []columns.Column
	known   distinct
	// texts is the dictionary of all columns.
	texts      columns.Dictionary
	knownTexts distinct
	// hashes and textHashes are memory that hashing reuses.
	hashes, textHashes []uint64
}

func (e *entries) len() int { return len(e.known.Keys) }

// hash returns a hash of each row of other columns, which are those of e.names. It lasts until the next call.
//
// Each leaf adds its own term, so one that is the same in every row costs nothing.
func (e *entries) hash(from []columns.Column, rows int) []uint64 {
	if e.columns == nil {
		e.startLike(from)
	}
	e.hashes = slices.Grow(e.hashes[:0], rows)[:rows]
	clear(e.hashes)
	var salt, ofAll uint64
	for _, column := range from {
		for _, leaf := range column.Leaves {
			switch salt = dense.Mix(salt, 1); {
			case leaf.Len() == 0:
			case leaf.Dictionary != nil && leaf.Dictionary.Len() == 1 && column.Offsets == nil:
				ofAll += e.hashTexts(leaf.Dictionary, salt)[0]
			case leaf.Dictionary != nil:
				addTextTerms(e.hashes, column.Offsets, leaf.Int32s, e.hashTexts(leaf.Dictionary, salt))
			case leaf.Bools != nil:
				addFlagTerms(e.hashes, leaf.Bools, salt)
			case leaf.Int32s != nil:
				addNumberTerms(e.hashes, column.Offsets, leaf.Int32s, salt)
			default:
				addNumberTerms(e.hashes, column.Offsets, leaf.Int64s, salt)
			}
		}
	}
	for row := range e.hashes {
		e.hashes[row] += ofAll
	}
	return e.hashes
}

func (e *entries) hashTexts(texts *columns.Dictionary, salt uint64) []uint64 {
	e.textHashes = e.textHashes[:0]
	for code := range int32(texts.Len()) {
		e.textHashes = append(e.textHashes, dense.Mix(salt, maphash.String(textSeed, texts.Text(code))))
	}
	return e.textHashes
}

func addTextTerms(hashes []uint64, offsets, codes []int32, terms []uint64) {
	if offsets == nil {
		for row, code := range codes {
			hashes[row] += terms[code]
		}
		return
	}
	for row := range hashes {
		var term uint64
		for _, code := range codes[offsets[row]:offsets[row+1]] {
			term = dense.Mix(term, terms[code])
		}
		hashes[row] += term
	}
}

func addNumberTerms[T int32 | int64](hashes []uint64, offsets []int32, numbers []T, salt uint64) {
	if offsets == nil {
		for row, number := range numbers {
			hashes[row] += dense.Mix(salt, uint64(number))
		}
		return
	}
	for row := range hashes {
		var term uint64
		for _, number := range numbers[offsets[row]:offsets[row+1]] {
			term = dense.Mix(term+salt, uint64(number))
		}
		hashes[row] += term
	}
}

func addFlagTerms(hashes []uint64, flags []bool, salt uint64) {
	for row, set := range flags {
		if set {
			hashes[row] += salt
		}
	}
}

// place returns the entry of a row that has a hash, adding it if it is new.
func (e *entries) place(from []columns.Column, row int, hash uint64) int32 {
	place, isNew := e.known.place(hash)
	if isNew {
		e.append(from, row)
	}
	return place
}

func (e *entries) append(from []columns.Column, row int) {
	for i := range from {
		into, start, end := &e.columns[i], row, row+1
		if into.Offsets != nil {
			start, end = from[i].Span(row)
			into.Offsets = append(into.Offsets, into.Offsets[len(into.Offsets)-1]+int32(end-start))
		}
		for at := start; at < end; at++ {
			for j := range into.Leaves {
				e.appendValue(&into.Leaves[j], &from[i].Leaves[j], at)
			}
		}
	}
}

func (e *entries) startLike(from []columns.Column) {
	for _, like := range from {
		column := columns.Column{Leaves: make([]columns.Leaf, len(like.Leaves))}
		if like.Offsets != nil {
			column.Offsets = []int32{0}
		}
		for i, leaf := range like.Leaves {
			if leaf.Dictionary != nil {
				column.Leaves[i].Dictionary = &e.texts
			}
		}
		e.columns = append(e.columns, column)
	}
}

func (e *entries) appendValue(into, from *columns.Leaf, at int) {
	switch {
	case from.Dictionary != nil:
		into.Int32s = append(into.Int32s, e.intern(from.Text(at)))
	case from.Bools != nil:
		into.Bools = append(into.Bools, from.Bools[at])
	case from.Int32s != nil:
		into.Int32s = append(into.Int32s, from.Int32s[at])
	default:
		into.Int64s = append(into.Int64s, from.Int64s[at])
	}
}

func (e *entries) intern(text string) int32 {
	code, isNew := e.knownTexts.place(maphash.String(textSeed, text))
	if isNew {
		e.texts.Add(text)
	}
	return code
}

// column returns one of the columns, with a row for each entry.
func (e *entries) column(name string) *columns.Column { return &e.columns[slices.Index(e.names, name)] }

// ranks orders the entries by their plain columns in turn, and then by their arrival.
func (e *entries) ranks() []int32 {
	var leaves []*columns.Leaf
	for _, column := range e.columns {
		if column.Offsets == nil {
			leaves = append(leaves, &column.Leaves[0])
		}
	}
	return dense.Ranks(e.len(), func(a, b int32) int {
		for _, leaf := range leaves {
			if leaf.Int64s != nil && leaf.Int64s[a] != leaf.Int64s[b] {
				return cmp.Compare(uint64(leaf.Int64s[a]), uint64(leaf.Int64s[b]))
			} else if leaf.Dictionary != nil && leaf.Int32s[a] != leaf.Int32s[b] {
				return strings.Compare(leaf.Text(int(a)), leaf.Text(int(b)))
			}
		}
		return cmp.Compare(a, b)
	})
}

// listValues counts what an entry has in its lists.
func (e *entries) listValues(entry int32) (count int) {
	for i := range e.columns {
		start, end := e.columns[i].Span(int(entry))
		count += end - start
	}
	return count
}

func (e *entries) bytes() int64 {
	size := cap(e.texts.Bytes) + 4*cap(e.texts.Offsets) + bytesPerPlace*(e.len()+e.texts.Len())
	for _, column := range e.columns {
		size += 4 * cap(column.Offsets)
		for _, leaf := range column.Leaves {
			size += 8*cap(leaf.Int64s) + 4*cap(leaf.Int32s) + cap(leaf.Bools)
		}
	}
	return int64(size)
}

package columns

import (
	"errors"
	"fmt"
	"math"
	"slices"

	"github.com/apache/arrow/go/v17/arrow"
	"github.com/apache/arrow/go/v17/arrow/array"
)

// null stands for the position of a value that is not there.
const null = -1

// copyColumn reads the first rows of any Arrow array whose values mean the same as the wanted type's.
func copyColumn(values arrow.Array, want arrow.DataType, rows int) (Column, error) {
	wantList, isList := want.(arrow.ListLikeType)
	if !isList {
		positions := make([]int, rows)
		for row := range positions {
			positions[row] = row
		}
		leaf, err := copyLeaf(values, want, positions)
		return Scalar(leaf), err
	}
	list, isList := values.(array.ListLike)
	if !isList {
		return Column{}, mismatch(values, want)
	}
	column := Column{Offsets: make([]int32, 1, rows+1)}
	var positions []int
	for row := range rows {
		if list.IsValid(row) {
			start, end := list.ValueOffsets(row)
			if start < 0 || start > end || end > int64(list.ListValues().Len()) {
				return column, errors.New("a list lies outside its values")
			}
			for i := start; i < end; i++ {
				positions = append(positions, int(i))
			}
		}
		column.Offsets = append(column.Offsets, int32(len(positions)))
	}
	sources := []arrow.Array{list.ListValues()}
	if wantEntry, isStruct := wantList.Elem().(*arrow.StructType); isStruct {
		entries, isStruct := list.ListValues().(*array.Struct)
		if !isStruct || entries.NumField() != wantEntry.NumFields() {
			return column, mismatch(values, want)
		}
		sources = nil
		for i, field := range wantEntry.Fields() {
			// A map's key and value go by their order, whatever they are called.
			if named, found := entries.DataType().(*arrow.StructType).FieldIdx(field.Name); found {
				i = named
			} else if want.ID() != arrow.MAP {
				return column, mismatch(values, want)
			}
			sources = append(sources, entries.Field(i))
		}
		for i, position := range positions {
			if entries.IsNull(position) {
				positions[i] = null
			}
		}
	}
	for i, leafType := range leafTypes(want) {
		leaf, err := copyLeaf(sources[i], leafType, positions)
		if err != nil {
			return column, err
		}
		column.Leaves = append(column.Leaves, leaf)
	}
	return column, nil
}

func mismatch(values arrow.Array, want arrow.DataType) error {
	return fmt.Errorf("it has the type %s, want %s", values.DataType(), want)
}

func copyLeaf(values arrow.Array, want arrow.DataType, positions []int) (leaf Leaf, err error) {
	if want.ID() == arrow.DICTIONARY {
		return copyTexts(values, want, positions)
	}
	if values.DataType().ID() != want.ID() {
		return leaf, mismatch(values, want)
	}
	switch values := values.(type) {
	case *array.Boolean:
		leaf.Bools = pick(values, positions, values.Value)
	case *array.Int32:
		leaf.Int32s = pick(values, positions, values.Value)
	case *array.Int64:
		leaf.Int64s = pick(values, positions, values.Value)
	case *array.Uint64:
		leaf.Int64s = pick(values, positions, func(i int) int64 { return int64(values.Value(i)) })
	case *array.Timestamp:
		unit := values.DataType().(*arrow.TimestampType).Unit
		leaf.Int64s = pick(values, positions, func(i int) int64 { return values.Value(i).ToTime(unit).UnixMicro() })
	default:
		err = mismatch(values, want)
	}
	return leaf, err
}

// pick gives the zero value for a null.
func pick[T any](values arrow.Array, positions []int, value func(int) T) []T {
	picked := make([]T, len(positions))
	for i, position := range positions {
		if position != null && values.IsValid(position) {
			picked[i] = value(position)
		}
	}
	return picked
}

func copyTexts(values arrow.Array, want arrow.DataType, positions []int) (Leaf, error) {
	source := values
	if dictionary, isDictionary := values.(*array.Dictionary); isDictionary {
		source, positions = dictionary.Dictionary(), slices.Clone(positions)
		for i, position := range positions {
			if position == null || values.IsNull(position) {
				positions[i] = null
			} else if positions[i] = dictionary.GetValueIndex(position); positions[i] < 0 || positions[i] >= source.Len() {
				return Leaf{}, fmt.Errorf("it refers to text %d of %d", positions[i], source.Len())
			}
		}
	}
	plain, isText := source.(interface{ Value(int) string })
	if !isText {
		return Leaf{}, mismatch(values, want)
	}
	texts, codes := new(Interner), make([]int32, len(positions))
	for i, text := range pick(source, positions, plain.Value) {
		if codes[i] = texts.Intern(text); len(texts.Bytes) > math.MaxInt32 {
			return Leaf{}, errors.New("its texts take over 2 GiB; give the record in slices")
		}
	}
	return Leaf{Int32s: codes, Dictionary: &texts.Dictionary}, nil
}

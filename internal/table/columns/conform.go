package columns

import (
	"errors"
	"fmt"
	"slices"

	"github.com/apache/arrow/go/v17/arrow"
	"github.com/apache/arrow/go/v17/arrow/array"
)

// Text is the type of the tables' texts.
var Text = &arrow.DictionaryType{IndexType: arrow.PrimitiveTypes.Int32, ValueType: arrow.BinaryTypes.String}

// frameLists are the columns that have an entry for each frame of a row's stack.
var frameLists = []string{"stack", "system_names", "files", "lines", "start_lines", "inlined", "binaries", "build_ids", "addresses", "file_offsets"}

// IsFrameList reports whether a column has an entry for each frame of a row's stack.
func IsFrameList(name string) bool { return slices.Contains(frameLists, name) }

// Require fails if a record lacks one of the columns.
func Require(record arrow.Record, names ...string) error {
	for _, name := range names {
		if !record.Schema().HasField(name) {
			return fmt.Errorf("the record has no column %q", name)
		}
	}
	return nil
}

// Exactly is [Conform] for a record that must have all the columns of the schema, and no others.
func Exactly(record arrow.Record, schema *arrow.Schema) (arrow.Record, error) {
	for _, field := range record.Schema().Fields() {
		if !schema.HasField(field.Name) {
			return nil, fmt.Errorf("the table has no column %q", field.Name)
		}
	}
	for _, field := range schema.Fields() {
		if err := Require(record, field.Name); err != nil {
			return nil, err
		}
	}
	return Conform(record, schema)
}

// Conform returns those columns of a schema that a record has, with the schema's types and order, and
// in the form that [View] reads: whole arrays without nulls. Only a column in another form is copied.
func Conform(record arrow.Record, schema *arrow.Schema) (arrow.Record, error) {
	if r, isCompact := record.(*compactRecord); isCompact && r.fits(schema) {
		return r, nil
	}
	var fields []arrow.Field
	var arrays []arrow.Array
	var frames []int32
	for _, field := range schema.Fields() {
		found := record.Schema().FieldIndices(field.Name)
		if len(found) == 0 {
			continue
		} else if len(found) > 1 {
			return nil, fmt.Errorf("the record has %d columns named %q", len(found), field.Name)
		}
		values, err := conformColumn(record.Column(found[0]), field, int(record.NumRows()))
		if err != nil {
			return nil, fmt.Errorf("column %q: %w", field.Name, err)
		}
		if _, isList := values.(array.ListLike); isList && slices.Contains(frameLists, field.Name) {
			offsets := arrow.GetOffsets[int32](values.Data(), 1)
			if frames != nil && !slices.Equal(frames, offsets) {
				return nil, fmt.Errorf("column %q: its lists are not as long as the stacks", field.Name)
			}
			frames = offsets
		}
		fields, arrays = append(fields, field), append(arrays, values)
	}
	if len(fields) == 0 && record.NumCols() > 0 {
		return nil, errors.New("the record has none of the table's columns")
	}
	return borrowed{record, arrow.NewSchema(fields, nil), arrays}, nil
}

// borrowed shows some arrays as a record. It does not retain them, so their owner can still free them.
type borrowed struct {
	arrow.Record
	schema *arrow.Schema
	arrays []arrow.Array
}

func (b borrowed) Schema() *arrow.Schema    { return b.schema }
func (b borrowed) NumCols() int64           { return int64(len(b.arrays)) }
func (b borrowed) Columns() []arrow.Array   { return b.arrays }
func (b borrowed) Column(i int) arrow.Array { return b.arrays[i] }
func (b borrowed) ColumnName(i int) string  { return b.schema.Field(i).Name }

func conformColumn(values arrow.Array, field arrow.Field, rows int) (_ arrow.Array, err error) {
	defer func() { // Arrow does not check an array's offsets and indexes until they are used.
		if cause := recover(); cause != nil {
			err = fmt.Errorf("it is no valid Arrow array: %v", cause)
		}
	}()
	if arrow.TypeEqual(values.DataType(), field.Type) && values.Len() == rows && isWhole(values) {
		return values, nil
	}
	// Empty or 0 would be a wrong value for these, and not an unknown one.
	if values.NullN() > 0 && (field.Type.ID() == arrow.TIMESTAMP || field.Name == "stack_id") {
		return nil, errors.New("it has nulls")
	}
	column, err := copyColumn(values, field.Type, rows)
	if err != nil {
		return nil, err
	}
	return array.MakeFromData(build(field.Type, rows, column)), nil
}

// isWhole reports whether an array has no nulls, is no slice, and refers only to what it has.
func isWhole(values arrow.Array) bool {
	if values.Data().Offset() != 0 || values.NullN() != 0 {
		return false
	}
	switch values := values.(type) {
	case array.ListLike:
		offsets := offsetsOf(values)
		return offsets != nil && offsets[0] == 0 && int(offsets[values.Len()]) == values.ListValues().Len() && slices.IsSorted(offsets) && isWhole(values.ListValues())
	case *array.Struct:
		for i := range values.NumField() {
			if field := values.Field(i); field.Len() != values.Len() || !isWhole(field) {
				return false
			}
		}
	case *array.Dictionary:
		texts := values.Dictionary()
		if offsetsOf(texts) == nil || !isWhole(texts) {
			return false
		}
		var greatest uint32
		for _, code := range arrow.GetValues[int32](values.Indices().Data(), 1) {
			greatest = max(greatest, uint32(code))
		}
		return values.Len() == 0 || int64(greatest) < int64(texts.Len())
	}
	return true
}

// offsetsOf returns nil for an empty array that has none.
func offsetsOf(values arrow.Array) []int32 {
	if buffer := values.Data().Buffers()[1]; buffer == nil || buffer.Len() == 0 {
		return nil
	}
	return arrow.GetOffsets[int32](values.Data(), 1)
}

// CheckSchema fails if a schema has a type that no table has.
func CheckSchema(schema *arrow.Schema) error {
	for _, field := range schema.Fields() {
		for _, leaf := range leafTypes(field.Type) {
			timestamp, isTime := leaf.(*arrow.TimestampType)
			isNumber := slices.Contains([]arrow.Type{arrow.BOOL, arrow.INT32, arrow.INT64, arrow.UINT64}, leaf.ID())
			known := isNumber || arrow.TypeEqual(leaf, Text) || isTime && timestamp.Unit == arrow.Microsecond
			mapOfNonText := field.Type.ID() == arrow.MAP && leaf.ID() != arrow.DICTIONARY
			if !known || mapOfNonText {
				return fmt.Errorf("column %s: no table holds the type %s", field.Name, field.Type)
			}
		}
	}
	return nil
}

// leafTypes returns the type of each [Leaf] of a column.
func leafTypes(dataType arrow.DataType) []arrow.DataType {
	list, isList := dataType.(arrow.ListLikeType)
	if !isList {
		return []arrow.DataType{dataType}
	}
	if entry, isStruct := list.Elem().(*arrow.StructType); isStruct {
		var types []arrow.DataType
		for _, field := range entry.Fields() {
			types = append(types, field.Type)
		}
		return types
	}
	return []arrow.DataType{list.Elem()}
}

package columns

import (
	"slices"

	"github.com/apache/arrow/go/v17/arrow"
	"github.com/apache/arrow/go/v17/arrow/array"
	"github.com/apache/arrow/go/v17/arrow/bitutil"
	"github.com/apache/arrow/go/v17/arrow/memory"
)

// Project returns the named columns of a schema, in the schema's order. With no names it returns all.
func Project(schema *arrow.Schema, names ...string) *arrow.Schema {
	if len(names) == 0 {
		return schema
	}
	wanted := map[string]bool{}
	for _, name := range names {
		wanted[name] = true
	}
	var fields []arrow.Field
	for _, field := range schema.Fields() {
		if wanted[field.Name] {
			fields = append(fields, field)
		}
	}
	return arrow.NewSchema(fields, nil)
}

// Record builds an Arrow record from the column of each field. The garbage
// collector owns its memory, so it needs no Release.
func Record(schema *arrow.Schema, rows int, column func(arrow.Field) Column) arrow.Record {
	arrays := make([]arrow.Array, schema.NumFields())
	for i, field := range schema.Fields() {
		arrays[i] = array.MakeFromData(build(field.Type, rows, column(field)))
	}
	return array.NewRecord(schema, arrays, int64(rows))
}

func build(dataType arrow.DataType, rows int, c Column) arrow.ArrayData {
	list, isList := dataType.(arrow.ListLikeType)
	if !isList {
		return buildLeaf(dataType, c.Leaves[0])
	}
	var elements arrow.ArrayData
	if entry, isStruct := list.Elem().(*arrow.StructType); isStruct {
		fields := make([]arrow.ArrayData, len(c.Leaves))
		for i, leaf := range c.Leaves {
			fields[i] = buildLeaf(entry.Field(i).Type, leaf)
		}
		elements = array.NewData(entry, c.Leaves[0].Len(), []*memory.Buffer{nil}, fields, 0, 0)
	} else {
		elements = buildLeaf(list.Elem(), c.Leaves[0])
	}
	return array.NewData(dataType, rows, buffers(arrow.GetBytes(c.Offsets)), []arrow.ArrayData{elements}, 0, 0)
}

func buildLeaf(dataType arrow.DataType, leaf Leaf) arrow.ArrayData {
	switch dataType.ID() {
	case arrow.DICTIONARY:
		texts := leaf.Dictionary
		if texts.Len() == 0 {
			texts = &Dictionary{Offsets: []int32{0}}
		}
		values := array.NewData(arrow.BinaryTypes.String, texts.Len(), buffers(arrow.GetBytes(texts.Offsets), texts.Bytes), nil, 0, 0)
		return array.NewDataWithDictionary(dataType, leaf.Len(), buffers(arrow.GetBytes(leaf.Int32s)), 0, 0, values)
	case arrow.BOOL:
		bits := AppendBits(make([]byte, 0, bitutil.BytesForBits(int64(leaf.Len()))), leaf.Bools)
		return array.NewData(dataType, leaf.Len(), buffers(bits), nil, 0, 0)
	case arrow.INT32:
		return array.NewData(dataType, leaf.Len(), buffers(arrow.GetBytes(leaf.Int32s)), nil, 0, 0)
	default:
		return array.NewData(dataType, leaf.Len(), buffers(arrow.GetBytes(leaf.Int64s)), nil, 0, 0)
	}
}

// AppendBits packs flags as Arrow and Parquet both do: eight to a byte, the first lowest.
func AppendBits(dst []byte, flags []bool) []byte {
	for group := range slices.Chunk(flags, 8) {
		var bits byte
		for i, set := range group {
			var bit byte
			if set {
				bit = 1
			}
			bits |= bit << (i & 7)
		}
		dst = append(dst, bits)
	}
	return dst
}

// buffers returns the buffers of an array that has no nulls.
func buffers(contents ...[]byte) []*memory.Buffer {
	result := []*memory.Buffer{nil}
	for _, content := range contents {
		result = append(result, memory.NewBufferBytes(content))
	}
	return result
}

// Named returns a view of a record's column, or the absent column if it has none of that name.
func Named(record arrow.Record, name string) Column {
	if found := record.Schema().FieldIndices(name); len(found) > 0 {
		if r, isCompact := record.(*compactRecord); isCompact {
			return r.expanded[found[0]]()
		}
		return View(record.Column(found[0]))
	}
	return Column{}
}

// View returns the content of an array that has one of the tables' types.
func View(values arrow.Array) Column {
	list, isList := values.(array.ListLike)
	if !isList {
		return Scalar(viewLeaf(values))
	}
	c := Column{Offsets: arrow.GetOffsets[int32](values.Data(), 1)}
	entries, isStruct := list.ListValues().(*array.Struct)
	if !isStruct {
		c.Leaves = []Leaf{viewLeaf(list.ListValues())}
		return c
	}
	for i := range entries.NumField() {
		c.Leaves = append(c.Leaves, viewLeaf(entries.Field(i)))
	}
	return c
}

func viewLeaf(values arrow.Array) Leaf {
	switch values := values.(type) {
	case *array.Dictionary:
		texts := values.Dictionary().Data()
		dictionary := &Dictionary{Offsets: arrow.GetOffsets[int32](texts, 1)}
		if content := texts.Buffers()[2]; content != nil {
			dictionary.Bytes = content.Bytes()
		}
		return Leaf{Int32s: arrow.GetValues[int32](values.Indices().Data(), 1), Dictionary: dictionary}
	case *array.Boolean:
		flags := make([]bool, values.Len())
		for i := range flags {
			flags[i] = values.Value(i)
		}
		return Leaf{Bools: flags}
	case *array.Int32:
		return Leaf{Int32s: values.Int32Values()}
	default:
		return Leaf{Int64s: arrow.GetValues[int64](values.Data(), 1)}
	}
}

// Take returns the given rows of a record.
func Take(record arrow.Record, rows []int32) arrow.Record {
	return Record(record.Schema(), len(rows), func(field arrow.Field) Column {
		whole := Named(record, field.Name)
		return whole.Take(rows)
	})
}

package tables

import (
	"fmt"
	"slices"

	"github.com/apache/arrow/go/v17/arrow"
	"github.com/parquet-go/parquet-go"
)

// Parquet returns the Parquet form of [Samples] or [Code], or of some of their columns.
func Parquet(schema *arrow.Schema) (*parquet.Schema, error) {
	root, err := group(schema.Fields())
	if err != nil {
		return nil, err
	}
	return parquet.NewSchema("fleetprof", root), nil
}

// orderedGroup keeps its fields in the order given, where a parquet.Group sorts them by name.
type orderedGroup struct {
	parquet.Group
	names []string
}

func (g orderedGroup) Fields() []parquet.Field {
	fields := g.Group.Fields()
	slices.SortFunc(fields, func(a, b parquet.Field) int {
		return slices.Index(g.names, a.Name()) - slices.Index(g.names, b.Name())
	})
	return fields
}

func group(fields []arrow.Field) (parquet.Node, error) {
	result := orderedGroup{Group: parquet.Group{}}
	for _, field := range fields {
		child, err := node(field.Type)
		if err != nil {
			return nil, fmt.Errorf("column %s: %w", field.Name, err)
		}
		result.Group[field.Name], result.names = child, append(result.names, field.Name)
	}
	return result, nil
}

func node(dataType arrow.DataType) (parquet.Node, error) {
	// Stacks repeat the same few names, lines and addresses, so those take dictionaries.
	dictionary := func(leaf parquet.Node) parquet.Node { return parquet.Encoded(leaf, &parquet.RLEDictionary) }
	switch dataType := dataType.(type) {
	case *arrow.DictionaryType:
		return dictionary(parquet.String()), nil
	case *arrow.TimestampType:
		return dictionary(parquet.Timestamp(parquet.Microsecond)), nil
	case *arrow.Int32Type:
		return dictionary(parquet.Int(32)), nil
	case *arrow.Uint64Type:
		return dictionary(parquet.Uint(64)), nil
	case *arrow.Int64Type:
		return dictionary(parquet.Int(64)), nil
	case *arrow.BooleanType:
		return parquet.Leaf(parquet.BooleanType), nil
	case *arrow.MapType:
		return parquet.Map(dictionary(parquet.String()), dictionary(parquet.String())), nil
	case *arrow.StructType:
		return group(dataType.Fields())
	case *arrow.ListType:
		element, err := node(dataType.Elem())
		if err != nil {
			return nil, err
		}
		return parquet.List(element), nil
	default:
		return nil, fmt.Errorf("no table holds the type %s", dataType)
	}
}

// Package tables owns the layout of the stored tables, in Arrow and in Parquet.
// docs/schema.md describes each column.
//
// No column holds nulls: an unknown text is empty, and an unknown number is 0.
package tables

import "github.com/apache/arrow/go/v17/arrow"

// Version is the layout version that this release writes, and the latest that it reads.
// Adding a column does not change it.
const Version = 1

// VersionKey is where a Parquet file's metadata holds its [Version].
const VersionKey = "fleetprof.version"

var (
	text      = &arrow.DictionaryType{IndexType: arrow.PrimitiveTypes.Int32, ValueType: arrow.BinaryTypes.String}
	timestamp = &arrow.TimestampType{Unit: arrow.Microsecond, TimeZone: "UTC"}
	number    = arrow.PrimitiveTypes.Int64
	unsigned  = arrow.PrimitiveTypes.Uint64
	line      = arrow.PrimitiveTypes.Int32
	flag      = arrow.FixedWidthTypes.Boolean
)

func field(name string, dataType arrow.DataType) arrow.Field {
	return arrow.Field{Name: name, Type: dataType}
}

func list(name string, element arrow.DataType) arrow.Field {
	return field(name, arrow.ListOfNonNullable(element))
}

// table starts with the columns that say when and where a row was sampled, and what it measures.
func table(fields ...arrow.Field) *arrow.Schema {
	return arrow.NewSchema(append([]arrow.Field{
		field("time", timestamp),
		field("service", text),
		field("host", text),
		field("process", text),
		field("arch", text),
		field("labels", arrow.MapOf(text, text)),
		field("event", text),
		field("unit", text),
		field("samples", number),
		field("value", number),
	}, fields...), nil)
}

// Samples returns the schema of the samples table and of its daily roll-up.
// A row is one distinct stack in one minute, or in one hour.
func Samples() *arrow.Schema {
	return table(
		field("leaf", text),
		field("folded", text),
		list("stack", text),
		list("system_names", text),
		list("files", text),
		list("lines", line),
		list("start_lines", line),
		list("inlined", flag),
		list("binaries", text),
		list("build_ids", text),
		list("addresses", unsigned),
		list("file_offsets", flag),
		field("frame_kinds", text),
		field("stack_id", unsigned),
		field("unwind", text),
		field("unwind_binary", text),

		field("kind", text),
		field("snapshots", number),
		list("numeric_labels", arrow.StructOf(field("key", text), field("value", number), field("unit", text))),
		field("period", number),
		field("period_type", text),
		field("period_unit", text),
		list("comments", text),
		field("default_sample_type", text),
		field("drop_frames", text),
		field("keep_frames", text),
	)
}

// Code returns the schema of the code table. A row counts one address, or one
// pair of addresses, of one binary in one hour.
func Code() *arrow.Schema {
	return table(
		field("binary", text),
		field("build_id", text),
		field("kind", text),
		field("address", unsigned),
		field("target", unsigned),
		field("file_offset", flag),
		field("first_seen", timestamp),
	)
}

// Package protoscan owns looking into protobuf messages without unmarshalling them:
// to tell formats apart, to bound memory first, and to read messages of a few fields.
package protoscan

import (
	"google.golang.org/protobuf/encoding/protowire"
	"google.golang.org/protobuf/reflect/protoreflect"
)

// maxNesting is far above what any message here has. Unmarshalling refuses what is much deeper.
const maxNesting = 100

// Field is one field of a message.
type Field struct {
	Number protowire.Number
	Type   protowire.Type
	// Varint or Bytes is the value, if the field has that type.
	Varint uint64
	Bytes  []byte
}

// Each visits the fields of a message. It returns what is left from the first damaged or cut field on.
func Each(message []byte, visit func(Field)) (rest []byte) {
	var fields Scanner
	for fields.Reset(message); fields.Next(); fields.Field = (Field{}) {
		visit(fields.Field)
	}
	return message[fields.Offset():]
}

// Entries counts the messages and list items that unmarshalling would allocate.
// It stops at damage, which unmarshalling then reports.
func Entries(data []byte, message protoreflect.MessageDescriptor) int {
	return entries(data, message, 0)
}

func entries(data []byte, message protoreflect.MessageDescriptor, depth int) (n int) {
	if depth > maxNesting {
		return len(data) / 2 // No entry is shorter.
	}
	Each(data, func(f Field) {
		switch field := message.Fields().ByNumber(f.Number); {
		case field == nil || f.Type != protowire.BytesType:
		case field.Message() != nil:
			n += 1 + entries(f.Bytes, field.Message(), depth+1)
		case field.IsList():
			n++
		}
	})
	return n
}

// Varints counts the numbers in a packed field.
func Varints(packed []byte) (n int64) {
	for _, b := range packed {
		n += int64(1 - b>>7)
	}
	return n
}

// Memory estimates the bytes that unmarshalling would allocate.
func Memory(data []byte, message protoreflect.MessageDescriptor) int64 {
	return memory(data, message, 0)
}

func memory(data []byte, message protoreflect.MessageDescriptor, depth int) int64 {
	// A message has a header and a pointer to it, and a field takes at most a slice. A list grows by doubling.
	const messageBytes, fieldBytes, itemBytes, numberBytes = 64, 16, 32, 8
	if depth > maxNesting {
		return messageBytes * int64(len(data))
	}
	n := messageBytes + fieldBytes*int64(message.Fields().Len())
	Each(data, func(f Field) {
		switch field := message.Fields().ByNumber(f.Number); {
		case field == nil || f.Type != protowire.BytesType:
			n += 2 * (numberBytes + int64(len(f.Bytes)))
		case field.Message() != nil:
			n += memory(f.Bytes, field.Message(), depth+1)
		case field.Kind() == protoreflect.StringKind || field.Kind() == protoreflect.BytesKind:
			n += itemBytes + int64(len(f.Bytes))
		default:
			n += max(numberBytes*Varints(f.Bytes), int64(len(f.Bytes)))
		}
	})
	return n
}

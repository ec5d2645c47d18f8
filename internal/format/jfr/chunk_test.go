package jfr

import (
	"encoding/binary"
	"errors"
	"fmt"
	"slices"
	"strings"
	"testing"
	"time"
)

// element is a node of the declarations: its kind, its attributes as keys and values, and its children.
type element struct {
	kind       string
	attributes []string
	children   []element
}

func classOf(id, name string, fields ...element) element {
	return element{"class", []string{"id", id, "name", name}, fields}
}

func fieldOf(name, class string, more ...string) element {
	return element{"field", append([]string{"name", name, "class", class}, more...), nil}
}

func (e element) write(out []byte, table *[]string) []byte {
	index := func(text string) {
		out, *table = binary.AppendUvarint(out, uint64(len(*table))), append(*table, text)
	}
	index(e.kind)
	out = append(out, byte(len(e.attributes)/2))
	for _, text := range e.attributes {
		index(text)
	}
	out = append(out, byte(len(e.children)))
	for _, child := range e.children {
		out = child.write(out, table)
	}
	return out
}

func eventOf(kind byte, fields string) []byte {
	size := len(fields) + 4
	return append([]byte{byte(size) | 0x80, byte(size>>7) | 0x80, byte(size >> 14), kind}, fields...)
}

// chunkOf returns a chunk of one second, at 1,000 ticks a second.
func chunkOf(classes []element, events ...[]byte) []byte {
	var table []string
	tree := element{"root", nil, []element{{"metadata", nil, classes}}}.write(nil, &table)
	metadata := binary.AppendUvarint([]byte{0, 0, 0}, uint64(len(table)))
	for _, text := range table {
		metadata = append(append(metadata, utf8String, byte(len(text))), text...)
	}
	body := slices.Concat(eventOf(metadataEvent, string(metadata)+string(tree)), slices.Concat(events...))
	data := []byte(Magic + "\x00\x02\x00\x01")
	for _, word := range []int{headerBytes + len(body), 0, headerBytes, 1e9, 1e9, 500, 1000} {
		data = binary.BigEndian.AppendUint64(data, uint64(word))
	}
	return append(append(data, 0, 0, 0, 1), body...)
}

func unlimited(int64) error { return nil }

// texts reads the field "text" of each event.
func texts(data []byte) (found []string, err error) {
	c, _, err := Open(data, unlimited)
	if err != nil {
		return nil, err
	}
	err = c.Events(func(event Value) error {
		found = append(found, event.Field("text").Text())
		return nil
	})
	return found, err
}

var stringClass = classOf("2", "java.lang.String")

func everyEncoding() []byte {
	return chunkOf([]element{stringClass, classOf("9", "Note", fieldOf("before", "2"), fieldOf("text", "2"))},
		eventOf(9, "\x01\x00"), eventOf(9, "\x02\x07\x02\x07"), eventOf(9, "\x03\x01a\x03\x02é"), eventOf(9, "\x05\x01\xe9\x05\x01\xe9"),
		eventOf(9, "\x04\x01\xe9\x01\x04\x02\xbd\xb0\x03\x80\xbc\x03"), eventOf(9, "\x00\x02\x08"),
		eventOf(checkpointEvent, "\x00\x00\x00\x00\x01\x02\x02\x07\x03\x06pooled\x08\x02\x08"))
}

func TestEveryEncodingOfStrings(t *testing.T) {
	// The last names itself.
	if got, err := texts(everyEncoding()); err != nil || !slices.Equal(got, []string{"", "pooled", "é", "é", "😀", ""}) {
		t.Errorf("got %q and %v", got, err)
	}
}

func TestTicksBecomeTimesWithinTheChunk(t *testing.T) {
	c, _, err := Open(everyEncoding(), unlimited)
	if err != nil {
		t.Fatal(err)
	}
	for ticks, want := range map[int64]time.Duration{750: 250 * time.Millisecond, 0: 0, 1 << 62: time.Second} {
		if got := c.Time(ticks).Sub(time.Unix(1, 0)); got != want {
			t.Errorf("tick %d is %v after the start, want %v", ticks, got, want)
		}
	}
}

func TestImpossibleChunksAreRefused(t *testing.T) {
	note := classOf("9", "Note", fieldOf("before", "10"), fieldOf("text", "2"))
	// Each type holds the next twice, and the last is empty: 2^30 values in no bytes.
	doubling := []element{stringClass, note, classOf("40", "Empty")}
	for id := 10; id < 40; id++ {
		doubling = append(doubling, classOf(fmt.Sprint(id), "Pair", fieldOf("a", fmt.Sprint(id+1)), fieldOf("b", fmt.Sprint(id+1))))
	}
	for want, data := range map[string][]byte{
		"contains itself":    chunkOf([]element{stringClass, note, classOf("10", "Loop", fieldOf("next", "10"))}, eventOf(9, "")),
		"far more work":      chunkOf(doubling, eventOf(9, "\x01")),
		"not declared":       chunkOf([]element{stringClass, note}),
		"length runs past":   chunkOf([]element{stringClass}, eventOf(checkpointEvent, "\x00\x00\x00\x00\x01\x02\xff\xff\xff\xff\x0f")),
		"an impossible size": chunkOf([]element{stringClass}, []byte{0, 9}),
	} {
		if _, err := texts(data); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("got %v, want %q", err, want)
		}
	}
	full := errors.New("no memory")
	if _, _, err := Open(everyEncoding(), func(int64) error { return full }); !errors.Is(err, full) {
		t.Errorf("a refusal of memory gives %v", err)
	}
}

func FuzzChunk(f *testing.F) {
	f.Add(everyEncoding())
	f.Fuzz(func(t *testing.T, data []byte) {
		if found, _ := texts(data); len(found) > len(data) {
			t.Errorf("%d bytes give %d events", len(data), len(found))
		}
	})
}

package elfimage

import (
	"encoding/binary"
	"slices"
	"testing"
)

func note(align int, kind, size uint32, content ...byte) []byte {
	data := binary.LittleEndian.AppendUint32(binary.LittleEndian.AppendUint32([]byte{4, 0, 0, 0}, size), kind)
	data = slices.Concat(data, []byte("GNU\x00"), content)
	return append(data, make([]byte, -len(data)&(align-1))...)
}

func TestNoteBuildID(t *testing.T) {
	id := []byte{1, 2, 3, 4, 5, 6, 7, 0}
	for name, c := range map[string]struct {
		notes []byte
		align uint64
		want  string
	}{
		"after an ABI tag":    {slices.Concat(note(4, 1, 16, make([]byte, 16)...), note(4, 3, 8, id...)), 4, "0102030405060700"},
		"aligned to 4":        {slices.Concat(note(4, 5, 12, make([]byte, 12)...), note(4, 3, 8, id...)), 4, "0102030405060700"},
		"aligned to 8":        {slices.Concat(note(8, 5, 12, make([]byte, 12)...), note(8, 3, 8, id...)), 8, "0102030405060700"},
		"of an odd length":    {note(4, 3, 3, 1, 2, 3), 4, "010203"},
		"longer than it is":   {note(4, 3, 0xfffffff0, id...), 4, ""},
		"cut in its header":   {note(4, 3, 8, id...)[:10], 4, ""},
		"after a corrupt one": {slices.Concat(note(4, 1, 1000), note(4, 3, 8, id...)), 4, ""},
	} {
		if got := NoteBuildID(c.notes, c.align, binary.LittleEndian); got != c.want {
			t.Errorf("%s: got %q, want %q", name, got, c.want)
		}
	}
}

package buildid

import (
	"bytes"
	"debug/elf"
	"encoding/binary"
	"encoding/hex"
	"testing"

	"github.com/fleetprof/fleetprof/schemas/batch"
)

const note = "\x04\x00\x00\x00\x04\x00\x00\x00\x03\x00\x00\x00GNU\x00\xde\xad\xbe\xef"

// program is an ELF file of one segment, which holds note.
func program(kind elf.ProgType) []byte {
	header := elf.Header64{Ident: [16]byte{0x7f, 'E', 'L', 'F', 2, 1, 1}, Phoff: 64, Phentsize: 56, Phnum: 1}
	data, _ := binary.Append(nil, binary.LittleEndian, header)
	data, _ = binary.Append(data, binary.LittleEndian, elf.Prog64{Type: uint32(kind), Off: 120, Filesz: uint64(len(note)), Align: 4})
	return append(data, note...)
}

func wantID(t *testing.T, id string) {
	t.Helper()
	if raw, err := hex.DecodeString(id); err != nil || len(raw) > batch.MaxBuildIDBytes {
		t.Errorf("%q is no build ID", id)
	}
}

func FuzzOf(f *testing.F) {
	noted, bare := program(elf.PT_NOTE), program(elf.PT_LOAD)
	if id, hash := Of(bytes.NewReader(noted)), Of(bytes.NewReader(bare)); id != "deadbeef" || len(hash) != 40 {
		f.Fatalf("the seeds have IDs %q and %q", id, hash)
	}
	for _, seed := range [][]byte{noted, bare, noted[:130], append([]byte("\x7fELF\x01\x02"), noted[6:]...)} {
		f.Add(seed)
	}
	f.Fuzz(func(t *testing.T, data []byte) { wantID(t, Of(bytes.NewReader(data))) })
}

func FuzzInNotes(f *testing.F) {
	f.Add([]byte(note), uint64(4))
	f.Add([]byte("\xff\xff\xff\xff\xff\xff\xff\xff"+note), uint64(8))
	f.Fuzz(func(t *testing.T, notes []byte, align uint64) {
		wantID(t, InNotes(notes, align, binary.LittleEndian))
		wantID(t, InNotes(notes, align, binary.BigEndian))
	})
}

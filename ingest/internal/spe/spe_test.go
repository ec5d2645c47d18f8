package spe_test

import (
	"encoding/binary"
	"slices"
	"testing"

	"github.com/google/go-cmp/cmp"

	"github.com/fleetprof/fleetprof/ingest/internal/spe"
)

func wide(header byte, payload uint64) []byte {
	return binary.LittleEndian.AppendUint64([]byte{header}, payload)
}

func decode(data []byte) (records []spe.Record, damaged int64) {
	d := spe.Decoder{Rest: data}
	for record, ok := d.Next(); ok; record, ok = d.Next() {
		records = append(records, record)
	}
	return records, d.Damaged
}

const nonSecure, level2 = 1 << 63, 2 << 61

var (
	pc  = wide(0xb0, nonSecure|0x4000)
	end = []byte{0x01}
)

var cases = map[string]struct {
	packets [][]byte
	want    []spe.Record
	damaged int64
}{
	"a store with latencies, padding and a thread": {
		packets: [][]byte{{0, 0}, pc, {0x65, 7, 0, 0, 0, 0x49, 1, 0x52, 2, 0, 0x98, 9, 0}, wide(0xb2, 0x9000), wide(0x71, 55)},
		want:    []spe.Record{{PC: 0x4000, Thread: 7, HasThread: true, Class: spe.Store, Retired: true, Timestamp: 55}},
	},
	"a newer core's conditional branch": {
		packets: [][]byte{pc, {0x4a, 0x1d, 0x42, 0x42}, wide(0xb1, 0x4004), wide(0xb4, 0x3000), end},
		want:    []spe.Record{{PC: 0x4000, Target: 0x4004, Class: spe.Branch, Retired: true, NotTaken: true}},
	},
	"an unconditional branch that claims not to be taken": {
		packets: [][]byte{pc, {0x4a, 0, 0x42, 0x40}, wide(0xb1, 0x5000), end},
		want:    []spe.Record{{PC: 0x4000, Target: 0x5000, Class: spe.Branch}},
	},
	"a return from the kernel": {
		packets: [][]byte{wide(0xb0, nonSecure|level2|0xff800008010000), {0x4a, 2}, wide(0xb1, 0x5000), end},
		want:    []spe.Record{{PC: 0xffff800008010000, Target: 0x5000, Class: spe.Branch, Kernel: true, Crosses: true}},
	},
	"an extended index is no PC": {packets: [][]byte{pc, {0x21}, wide(0xb0, 0x7777), {0x20, 0, 0}, end}, want: []spe.Record{{PC: 0x4000}}},
	"a byte that is no packet":   {packets: [][]byte{pc, {0x13}, end, pc, end}, want: []spe.Record{{PC: 0x4000}}, damaged: 1},
	"two records run together":   {packets: [][]byte{pc, pc, end}, damaged: 1},
	"cut at both ends":           {packets: [][]byte{{0x42, 2}, end, pc, end, pc[:5]}, want: []spe.Record{{PC: 0x4000}}, damaged: 2},
}

func TestPackets(t *testing.T) {
	for name, c := range cases {
		got, damaged := decode(slices.Concat(c.packets...))
		if diff := cmp.Diff(c.want, got); diff != "" || damaged != c.damaged {
			t.Errorf("%s: %d damaged, want %d; (-want +got):\n%s", name, damaged, c.damaged, diff)
		}
	}
}

func FuzzDecoder(f *testing.F) {
	for _, c := range cases {
		f.Add(slices.Concat(c.packets...))
	}
	f.Fuzz(func(t *testing.T, data []byte) {
		records, _ := decode(data)
		if len(records) > len(data)/len(pc) {
			t.Errorf("%d bytes gave %d records", len(data), len(records))
		}
		for _, record := range records {
			if record.Kernel != (record.PC>>63 == 1) {
				t.Errorf("the address of %+v is on the wrong side", record)
			}
		}
	})
}

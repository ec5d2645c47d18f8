package batch

import (
	"bytes"
	"fmt"
	"math"
	"math/rand/v2"
	"slices"
	"strings"
	"testing"

	"google.golang.org/protobuf/proto"
)

// namedBatch returns a valid batch of named locations, with zeros and extremes in every field.
func namedBatch(r *rand.Rand, locations int) *Batch {
	b := &Batch{
		Version: Version, Producer: make([]byte, ProducerBytes), FirstOrdinal: 7, FromFile: true, Last: true,
		Series: []*Series{{Event: "cpu", Labels: map[string]string{"a": "b", "c": "d"}}}, Binaries: []*Binary{{}, {Path: "/bin/a"}},
		Spaces: []*Space{{}}, Samples: new(Samples), RuntimeSites: []*RuntimeSite{{Limit: 8, Location: new(uint32(0))}},
	}
	number := func() uint64 { return []uint64{0, 1, 127, 128, 1 << 14, math.MaxUint64}[r.IntN(6)] }
	text := func() string {
		return []string{"", strings.Repeat("é", r.IntN(80)), fmt.Sprint("cmd/compile/internal/ssa.rewrite", r.IntN(locations))}[r.IntN(3)]
	}
	for i := range locations {
		location := &Location{Address: number(), ElfAddress: r.IntN(2) == 0, Binary: []*uint32{nil, new(uint32(0)), new(uint32(1))}[r.IntN(3)]}
		for range r.IntN(4) {
			location.Lines = append(location.Lines, &Line{Function: text(), SystemName: text(), File: text(), Line: uint32(number()), StartLine: uint32(number())})
		}
		s := b.Samples
		s.Series, s.TimeDeltas, s.Values = append(s.Series, 0), append(s.TimeDeltas, 1), append(s.Values, 1)
		s.LocationDepths, s.Locations, b.Locations = append(s.LocationDepths, 1), append(s.Locations, uint32(i)), append(b.Locations, location)
	}
	return b
}

// agreesWithProto checks both directions against package proto, with which the first release reads and writes.
func agreesWithProto(t *testing.T, plain []byte) {
	t.Helper()
	want := new(Batch)
	wantErr := proto.Unmarshal(plain, want)
	got, err := unmarshal(plain)
	if (err == nil) != (wantErr == nil) || err == nil && !proto.Equal(got, want) {
		t.Fatalf("%q reads as %v, %v; want %v, %v", plain, got, err, want, wantErr)
	}
	if err != nil {
		return
	}
	wantBytes, _ := deterministic.Marshal(want)
	if written, entries, err := marshal(nil, got); err != nil || !bytes.Equal(written, wantBytes) || entries != countEntries(wantBytes) {
		t.Fatalf("wrote %q with %d entries, %v; want %q with %d", written, entries, err, wantBytes, countEntries(wantBytes))
	}
}

func TestLocationsTravelAsPackageProtoHasThem(t *testing.T) {
	for seed := range uint64(200) {
		r := rand.New(rand.NewPCG(seed, 1))
		plain, _ := deterministic.Marshal(namedBatch(r, 1+r.IntN(5)))
		if unmarshalUsual(plain) == nil {
			t.Fatalf("seed %d was left to package proto", seed)
		}
		agreesWithProto(t, plain)
		agreesWithProto(t, slices.Concat(plain, plain))
		agreesWithProto(t, plain[:r.IntN(len(plain))])
		for range 20 {
			damaged := slices.Clone(plain)
			damaged[r.IntN(len(plain))] = byte(r.Uint32())
			agreesWithProto(t, damaged)
		}
	}
}

func TestEachFieldIsKnownToTheLocationCodec(t *testing.T) {
	for message, fields := range map[proto.Message]int{new(Batch): 11, new(Location): 4, new(Line): 5} {
		if d := message.ProtoReflect().Descriptor(); d.Fields().Len() != fields {
			t.Errorf("%s has a new field; add it to locationcodec.go", d.Name())
		}
	}
}

func TestANameMustBeUTF8(t *testing.T) {
	b := namedBatch(rand.New(rand.NewPCG(1, 1)), 1)
	b.Locations[0].Lines = []*Line{{File: "\xff"}}
	if _, err := Encode(b); err == nil || !strings.Contains(err.Error(), "UTF-8") {
		t.Error(err)
	}
}

func FuzzLocationCodec(f *testing.F) {
	plain, _ := deterministic.Marshal(namedBatch(rand.New(rand.NewPCG(1, 1)), 3))
	f.Add(plain)
	f.Fuzz(agreesWithProto)
}

// BenchmarkLocationCodec leaves out the compression, which is the same both ways.
func BenchmarkLocationCodec(b *testing.B) {
	named := namedBatch(rand.New(rand.NewPCG(1, 1)), 4000)
	plain, _ := deterministic.Marshal(named)
	var buffer []byte
	for _, c := range []struct {
		name string
		run  func()
	}{
		{"write/own", func() { buffer, _, _ = marshal(buffer, named) }},
		{"write/proto", func() { buffer, _ = deterministic.MarshalAppend(buffer[:0], named); countEntries(buffer) }},
		{"read/own", func() { unmarshalUsual(plain) }},
		{"read/proto", func() { countEntries(plain); _ = proto.Unmarshal(plain, new(Batch)) }},
	} {
		b.Run(c.name, func(b *testing.B) {
			b.ReportAllocs()
			for b.Loop() {
				c.run()
			}
		})
	}
}

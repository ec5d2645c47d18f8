package batch_test

import (
	"bytes"
	"crypto/rand"
	"errors"
	"fmt"
	"log"
	"strings"
	"testing"
	"time"

	"github.com/fleetprof/fleetprof/schemas/batch"
)

// A producer that unwinds its own stacks sends addresses, and the workers name them by build ID.
func ExampleBuilder() {
	builder := batch.NewBuilder(func(b *batch.Batch) error {
		// A real producer hands b to ingest.Publisher, or posts batch.Encode(b) to a server.
		for _, sample := range b.All() {
			fmt.Print(b.Series[sample.Series].Event, " ", sample.Value, ":")
			for _, i := range sample.Locations {
				fmt.Printf(" %#x", b.Locations[i].Address)
			}
			fmt.Println()
		}
		return nil
	})
	series := &batch.Series{
		Service: "shop", Host: "web-1", Labels: map[string]string{"zone": "a"},
		Event: "alloc_space", Unit: "bytes", Kind: batch.Kind_KIND_TOTAL,
	}
	program := &batch.Binary{Path: "/srv/shop", BuildId: "dca6617e95f46d9e"}
	regions := []batch.Region{{Binary: program, Start: 0x55550000, Limit: 0x55560000, Offset: 0x1000}}

	stack := batch.Frames(regions, []uint64{0x55550120, 0x55550455})
	if err := builder.Add(batch.Entry{Series: series, Time: time.Now(), Stack: stack, Count: 1, Value: 4096}); err != nil {
		log.Fatal(err)
	}
	if err := builder.Flush(); err != nil {
		log.Fatal(err)
	}
	// Output: alloc_space 4096: 0x1120 0x1454
}

func named(name string) *batch.Frame { return &batch.Frame{Lines: []*batch.Line{{Function: name}}} }

func TestBuilderCutsBySizeAndDay(t *testing.T) {
	const entries = 20000
	var producer []byte
	var next uint64
	batches, series, root := 0, &batch.Series{Event: "cpu"}, named("main")
	builder := batch.NewBuilder(func(b *batch.Batch) error {
		if b.FirstOrdinal != next || producer != nil && !bytes.Equal(b.Producer, producer) || len(b.Series) != 1 || len(b.Locations) != b.Len()+1 {
			t.Errorf("batch %d: ordinal %d, %d series, %d locations", batches, b.FirstOrdinal, len(b.Series), len(b.Locations))
		}
		for i, s := range b.All() {
			if s.Value != int64(next)+int64(i) || s.Time/86400e6 != b.Samples.TimeDeltas[0]/86400e6 {
				t.Fatalf("batch %d has the sample %+v", batches, s)
			}
		}
		producer, next, batches = b.Producer, next+uint64(b.Len()), batches+1
		_, err := batch.Encode(b)
		return err
	})
	for i := range int64(entries) {
		leaf := named(rand.Text() + rand.Text() + rand.Text() + rand.Text())
		if err := builder.Add(batch.Entry{Series: series, Time: time.Unix(86300+i, 0), Stack: []*batch.Frame{leaf, root}, Value: i}); err != nil {
			t.Fatal(err)
		}
	}
	if err := builder.Flush(); err != nil || next != entries || batches < 4 || batches > 8 {
		t.Errorf("%d entries in %d batches: %v", next, batches, err)
	}
}

func TestBuilderRefusesWhatCannotTravel(t *testing.T) {
	builder := batch.NewBuilder(func(*batch.Batch) error { return nil })
	series, now := &batch.Series{Event: "cpu"}, time.Now()
	var noise strings.Builder
	for noise.Len() < 2<<20 {
		noise.WriteString(rand.Text())
	}
	for want, e := range map[string]batch.Entry{
		"names its event": {Time: now},
		"needs a time":    {Series: series},
		"nil frame":       {Series: series, Time: now, Stack: []*batch.Frame{nil}},
		"limit 4096":      {Series: series, Time: now, Stack: make([]*batch.Frame, batch.MaxDepth+1)},
		"build ID":        {Series: series, Time: now, Stack: []*batch.Frame{{Binary: &batch.Binary{BuildId: "XY"}}}},
		"too large":       {Series: series, Time: now, Stack: []*batch.Frame{named(noise.String())}},
	} {
		if err := errors.Join(builder.Add(e), builder.Flush()); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("got %v, want %q", err, want)
		}
	}
	if err := errors.Join(builder.Add(batch.Entry{Series: series, Time: now}), builder.Flush()); err != nil {
		t.Errorf("after refusals: %v", err)
	}
}

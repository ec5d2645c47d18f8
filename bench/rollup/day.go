//go:build linux

package main

import (
	"bytes"
	"context"
	"crypto/sha256"
	"encoding/binary"
	"encoding/hex"
	"errors"
	"fmt"
	"log"
	"math/rand/v2"
	"slices"
	"time"

	"github.com/google/pprof/profile"
	"github.com/klauspost/compress/zstd"
	"golang.org/x/sync/errgroup"
	"google.golang.org/protobuf/proto"

	"github.com/fleetprof/fleetprof/bench/internal/rig"
	"github.com/fleetprof/fleetprof/ingest"
	"github.com/fleetprof/fleetprof/schemas/batch"
)

const (
	period        = int64(10 * time.Millisecond)
	minutesInADay = 24 * 60
	// maxDraws is more than the batches of a service's hour at the defaults, so that none of those repeats another.
	// It is prime, so that a host gets other draws in each hour.
	maxDraws        = 1009
	batchesInFlight = 8
)

// day is a fleet's closed day. Each host sends a batch a minute, with stacks that are already named, as those of uploads are.
type day struct {
	settings
	date     time.Time
	mappings []*profile.Mapping
	draws    []draw
}

// draw is the stacks and counts of a batch, compressed once and sent many times.
// Protobuf messages merge when they are joined, so a last block with the host and the time completes it.
type draw struct {
	// openFrame is a zstd frame without its last block.
	openFrame []byte
	samples   int64
}

// totals is what was sent.
type totals struct {
	minutes int
	samples int64
}

func drawDay(stacks *rig.Pool, s settings) (*day, error) {
	// Yesterday is not closed in the first minutes of today.
	d := &day{settings: s, date: time.Now().UTC().AddDate(0, 0, -2).Truncate(24 * time.Hour), mappings: stacks.Mapping}
	switch {
	case min(s.rows, s.hosts, s.services, s.perBatch) < 1:
		return nil, errors.New("-rows, -hosts, -services and -stacks must be positive")
	case s.perBatch > len(stacks.Sample)/2:
		return nil, fmt.Errorf("-stacks must be at most half of the source's %d", len(stacks.Sample))
	case d.minutesFor(s.rows) > minutesInADay:
		return nil, fmt.Errorf("a day has %d rows; raise -hosts or -stacks", minutesInADay*s.hosts*s.perBatch)
	}
	log.Printf("drawing batches from %d stacks", len(stacks.Sample))
	compressor, err := zstd.NewWriter(nil, zstd.WithEncoderCRC(false), zstd.WithWindowSize(1<<20), zstd.WithEncoderConcurrency(1))
	if err != nil {
		return nil, err
	}
	random := rand.New(rand.NewPCG(1, 2))
	for range min(maxDraws, d.minutesFor(s.rows)*s.hosts) {
		b, samples := d.batchOf(stacks.Draw(random, func(_, distinct int) bool { return distinct == s.perBatch }))
		plain, err := proto.Marshal(b)
		if err != nil {
			return nil, err
		}
		var frame bytes.Buffer
		compressor.Reset(&frame)
		_, err = compressor.Write(plain)
		if err := errors.Join(err, compressor.Flush()); err != nil {
			return nil, err
		}
		d.draws = append(d.draws, draw{frame.Bytes(), samples})
	}
	return d, nil
}

func (d *day) minutesFor(rows int) int { return (rows-1)/(d.hosts*d.perBatch) + 1 }

// batchOf returns the part of a batch that is the same for any host and time.
func (d *day) batchOf(stacks []rig.Drawn) (b *batch.Batch, samples int64) {
	columns, places := &batch.Samples{Series: make([]uint32, len(stacks))}, map[*profile.Location]uint32{}
	b = &batch.Batch{Version: batch.Version, Samples: columns}
	for _, drawn := range stacks {
		samples += drawn.Count
		columns.Counts, columns.Values = append(columns.Counts, drawn.Count), append(columns.Values, drawn.Count*period)
		columns.LocationDepths = append(columns.LocationDepths, uint32(len(drawn.Stack)))
		for _, location := range drawn.Stack {
			if _, known := places[location]; !known {
				places[location], b.Locations = uint32(len(b.Locations)), append(b.Locations, d.locationOf(location))
			}
			columns.Locations = append(columns.Locations, places[location])
		}
	}
	return b, samples
}

func (d *day) locationOf(source *profile.Location) *batch.Location {
	location := &batch.Location{Address: source.Address, ElfAddress: true}
	if place := slices.Index(d.mappings, source.Mapping); place >= 0 {
		location.Binary = new(uint32(place))
	}
	for _, line := range source.Line {
		function := line.Function
		location.Lines = append(location.Lines, &batch.Line{
			Function: function.Name, File: function.Filename, Line: uint32(line.Line), StartLine: uint32(function.StartLine),
		})
	}
	return location
}

// binariesOf gives a service a main binary of its own, so that it shares no stack with another.
func (d *day) binariesOf(service string) (binaries []*batch.Binary) {
	for place, mapping := range d.mappings {
		file := &batch.Binary{Path: mapping.File, BuildId: mapping.BuildID}
		if place == 0 {
			id := sha256.Sum256([]byte(service))
			file.Path, file.BuildId = "/usr/bin/"+service, hex.EncodeToString(id[:20])
		} else if mapping.File == "[kernel.kallsyms]" {
			file.Origin = batch.Origin_ORIGIN_KERNEL
		}
		binaries = append(binaries, file)
	}
	return binaries
}

// drawFor gives each service the draws in turn, from a start of its own.
func (d *day) drawFor(host, minute int) draw {
	hostsInService := (d.hosts-1)/d.services + 1
	start := host % d.services * len(d.draws) / d.services
	return d.draws[(start+minute*hostsInService+host/d.services)%len(d.draws)]
}

// encode returns a host's batch of one minute, as it travels.
func (d *day) encode(host, minute int) (producer, encoded []byte, _ error) {
	name, service := fmt.Sprintf("host-%03d", host), fmt.Sprint("service-", host%d.services)
	identity, times := sha256.Sum256([]byte(name)), make([]int64, d.perBatch)
	times[0], producer = d.date.Add(time.Duration(minute)*time.Minute).UnixMicro(), identity[:batch.ProducerBytes]
	rest, err := proto.Marshal(&batch.Batch{
		Producer: producer, FirstOrdinal: uint64(minute * d.perBatch), Binaries: d.binariesOf(service), Samples: &batch.Samples{TimeDeltas: times},
		Series: []*batch.Series{{
			Service: service, Host: name, Process: service, Arch: batch.Arch_ARCH_X86_64, Event: "cpu", Unit: "nanoseconds",
			Labels: map[string]string{"region": fmt.Sprint("region-", host%3), "release": "1"},
		}},
	})
	// RFC 8878, 3.1.1.2: three bytes hold a block's size, its type (0, uncompressed) and the bit that marks the last.
	header := binary.LittleEndian.AppendUint32(nil, uint32(len(rest))<<3|1)[:3]
	return producer, slices.Concat(d.drawFor(host, minute).openFrame, header, rest), err
}

// send publishes the minutes that hold the day's first rows, as fast as the queue takes them.
func (d *day) send(ctx context.Context, nats string, rows int) (sent totals, _ error) {
	publisher, err := ingest.NewPublisher(ingest.PublisherOptions{NATS: nats, Patience: 10 * time.Minute})
	if err != nil {
		return sent, err
	}
	defer publisher.Close()
	for sent.minutes < d.minutesFor(rows) {
		hosts, ctx := errgroup.WithContext(ctx)
		hosts.SetLimit(batchesInFlight)
		for host := range d.hosts {
			sent.samples += d.drawFor(host, sent.minutes).samples
			hosts.Go(func() error {
				producer, encoded, err := d.encode(host, sent.minutes)
				if err != nil {
					return err
				}
				return publisher.PublishEncoded(ctx, producer, encoded)
			})
		}
		if err := hosts.Wait(); err != nil {
			return sent, err
		}
		if sent.minutes++; sent.minutes%60 == 0 {
			log.Printf("sent %d of %d minutes", sent.minutes, d.minutesFor(rows))
		}
	}
	return sent, nil
}

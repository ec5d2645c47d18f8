package main

import (
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	random "math/rand/v2"
	"sync/atomic"
	"time"

	"google.golang.org/protobuf/proto"

	"github.com/fleetprof/fleetprof/ingest"
	"github.com/fleetprof/fleetprof/internal/store"
	"github.com/fleetprof/fleetprof/schemas/batch"
	"github.com/fleetprof/fleetprof/symbolize"
)

// services is how many the hosts are spread over.
const services = 20

var errEnough = errors.New("enough samples")

// cut reads the start of the capture as small batches, and puts their binaries into the store.
func cut(ctx context.Context, s settings, folder string) (stretches []*batch.Batch, _ error) {
	symbolizer, err := symbolize.New(symbolize.Options{Local: true, Store: store.Folder(folder)})
	if err != nil {
		return nil, err
	}
	defer symbolizer.Close()
	_, err = ingest.ReadFile(ctx, s.capture, ingest.Options{Anonymous: true}, func(whole *batch.Batch) error {
		for _, binary := range whole.Binaries {
			if err := symbolizer.Keep(ctx, binary.BuildId, binary.Path); err != nil && !errors.Is(err, symbolize.ErrNotFound) {
				return err
			}
		}
		into := new(batch.Samples)
		for _, sample := range whole.All() {
			if appendSample(into, sample); len(into.Series) == s.perBatch {
				stretches = append(stretches, &batch.Batch{Series: whole.Series, Binaries: whole.Binaries, Spaces: whole.Spaces, Samples: into})
				into = new(batch.Samples)
			}
			if len(stretches)*s.perBatch >= s.pool {
				return errEnough
			}
		}
		return nil
	})
	if errors.Is(err, errEnough) {
		return stretches, nil
	}
	return nil, errors.Join(fmt.Errorf("%s gave %d samples, and -pool asks for %d", s.capture, len(stretches)*s.perBatch, s.pool), err)
}

func appendSample(into *batch.Samples, sample *batch.Sample) {
	into.Series, into.Spaces, into.Values = append(into.Series, sample.Series), append(into.Spaces, sample.Space), append(into.Values, sample.Value)
	into.KernelDepths, into.Chains = append(into.KernelDepths, uint32(len(sample.KernelChain))), append(into.Chains, sample.KernelChain...)
	into.StateSizes, into.States = append(into.StateSizes, uint32(len(sample.State))), append(into.States, sample.State...)
}

// hosts is the simulated fleet.
type hosts struct {
	settings
	stretches   []*batch.Batch
	began       time.Time
	sent, bytes atomic.Int64
}

// simulate is one host. The hosts' turns are spread evenly over the interval.
func (h *hosts) simulate(ctx context.Context, number int, publisher *ingest.Publisher) error {
	producer, ordinal := []byte(rand.Text()[:batch.ProducerBytes]), uint64(0)
	for due := h.every * time.Duration(number) / time.Duration(h.hosts); due < h.duration; due += h.every {
		if err := waitUntil(ctx, h.began.Add(due)); err != nil {
			return err
		}
		b := h.batchOf(number)
		b.Producer, b.FirstOrdinal = producer, ordinal
		encoded, err := batch.Encode(b)
		if err != nil {
			return err
		}
		if err := publisher.PublishEncoded(ctx, producer, encoded); err != nil {
			return err
		}
		ordinal += uint64(b.Len())
		h.sent.Add(int64(b.Len()))
		h.bytes.Add(int64(len(encoded)))
	}
	return nil
}

// batchOf returns a random stretch as a host's, with its samples spread over the last interval.
func (h *hosts) batchOf(number int) *batch.Batch {
	b := proto.CloneOf(h.stretches[random.IntN(len(h.stretches))])
	b.Version = batch.Version
	for _, series := range b.Series {
		series.Host, series.Service = fmt.Sprint("host-", number), fmt.Sprint("service-", number%services)
	}
	b.Samples.TimeDeltas = []int64{time.Now().Add(-h.every).UnixMicro()}
	for range b.Len() - 1 {
		b.Samples.TimeDeltas = append(b.Samples.TimeDeltas, h.every.Microseconds()/int64(b.Len()))
	}
	return b
}

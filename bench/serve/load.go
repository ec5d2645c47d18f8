//go:build linux

package main

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"log"
	"math/rand/v2"
	"net/url"
	"time"

	"github.com/google/pprof/profile"
	"github.com/klauspost/compress/gzip"
	"golang.org/x/sync/errgroup"

	"github.com/fleetprof/fleetprof/bench/internal/rig"
)

const (
	period = int64(10 * time.Millisecond)
	// slack is the time allowed, beyond the uploads and the rest, for drawing them and for the queries.
	slack = 5 * time.Minute
)

// load is all of a fleet's uploads. They are drawn ahead, so that drawing takes no core from the servers.
type load struct {
	settings
	// hour is when the first upload begins. It is still open when the cost has been measured, so no server rolls it up.
	hour time.Time
	// bodies holds each round's upload of each host.
	bodies [][][]byte
}

func drawLoad(ctx context.Context, stacks *rig.Pool, s settings) (*load, error) {
	l := &load{settings: s, bodies: make([][][]byte, s.span/s.interval)}
	l.hour = time.Now().UTC().Add(l.duration() + s.rest + slack).Truncate(time.Hour)
	log.Printf("drawing %d uploads from %d stacks", len(l.bodies)*s.hosts, len(stacks.Sample))
	compressor, err := gzip.NewWriterLevel(nil, gzip.BestSpeed)
	if err != nil {
		return nil, err
	}
	for round := range l.bodies {
		for host := range s.hosts {
			random := rand.New(rand.NewPCG(s.seed, uint64(host)<<32|uint64(round)))
			p := cpuProfile(stacks.Draw(random, func(samples, _ int) bool { return samples == s.samples }))
			p.TimeNanos, p.DurationNanos = l.timeOf(round).UnixNano(), s.interval.Nanoseconds()
			var body bytes.Buffer
			compressor.Reset(&body)
			if err := errors.Join(p.WriteUncompressed(compressor), compressor.Close(), ctx.Err()); err != nil {
				return nil, err
			}
			l.bodies[round] = append(l.bodies[round], body.Bytes())
		}
	}
	return l, nil
}

// cpuProfile lays stacks out as Go's runtime does, with only the locations and functions that they use, numbered from 1.
// It numbers the pool's own in place, which costs far less than copies, so the profile is valid only until the next call.
func cpuProfile(stacks []rig.Drawn) *profile.Profile {
	cpu := &profile.ValueType{Type: "cpu", Unit: "nanoseconds"}
	p := &profile.Profile{SampleType: []*profile.ValueType{{Type: "samples", Unit: "count"}, cpu}, PeriodType: cpu, Period: period}
	for _, drawn := range stacks {
		p.Sample = append(p.Sample, &profile.Sample{Location: drawn.Stack, Value: []int64{drawn.Count, drawn.Count * period}})
		for _, location := range drawn.Stack {
			enlist(&p.Location, location, &location.ID)
		}
	}
	for _, location := range p.Location {
		if location.Mapping != nil {
			enlist(&p.Mapping, location.Mapping, &location.Mapping.ID)
		}
		for _, line := range location.Line {
			enlist(&p.Function, line.Function, &line.Function.ID)
		}
	}
	return p
}

// enlist appends an item and gives it the next ID, unless its ID shows that the list has it.
func enlist[T any](list *[]*T, item *T, id *uint64) {
	if *id > uint64(len(*list)) || (*list)[*id-1] != item {
		*list = append(*list, item)
		*id = uint64(len(*list))
	}
}

func (l *load) timeOf(round int) time.Time { return l.hour.Add(time.Duration(round) * l.interval) }

// duration is the real time that sending takes.
func (l *load) duration() time.Duration { return l.pace * time.Duration(len(l.bodies)) }

func (l *load) totalSamples() int64 { return int64(len(l.bodies)) * int64(l.hosts) * int64(l.samples) }

// query returns the parameters that ask for the whole load, with further names and values.
func (l *load) query(pairs ...string) url.Values {
	values := url.Values{"from": {l.hour.Format(time.RFC3339)}, "to": {l.hour.Add(time.Hour).Format(time.RFC3339)}}
	for i := 0; i < len(pairs); i += 2 {
		values.Set(pairs[i], pairs[i+1])
	}
	return values
}

func hostName(host int) string { return fmt.Sprintf("host-%03d", host) }

// send has the hosts take turns through each interval. Each sends its uploads in order.
func (l *load) send(ctx context.Context, to *server, acknowledged func(host int)) error {
	began := time.Now()
	hosts, ctx := errgroup.WithContext(ctx)
	for host := range l.hosts {
		hosts.Go(func() error {
			for round, bodies := range l.bodies {
				turn := began.Add(l.pace * time.Duration(round*l.hosts+host) / time.Duration(l.hosts))
				if err := rig.Sleep(ctx, time.Until(turn)); err != nil {
					return err
				}
				_, err := to.request(ctx, "/ingest", url.Values{
					"name": {fmt.Sprintf("service-%d{hostname=%s}", host%l.services, hostName(host))},
					"from": {fmt.Sprint(l.timeOf(round).Unix())}, "until": {fmt.Sprint(l.timeOf(round + 1).Unix())},
					"format": {"pprof"}, "spyName": {"gospy"},
				}, bodies[host])
				if err != nil {
					return err
				}
				acknowledged(host)
			}
			return nil
		})
	}
	return hosts.Wait()
}

//go:build linux

// Command serve has a simulated fleet upload CPU profiles to the first release and to this tree, both at serve's defaults,
// and compares what they cost to fill, to keep and to ask.
//
// It makes two passes over the same uploads, since asking a server what is visible would count towards its CPU.
package main

import (
	"context"
	"errors"
	"flag"
	"time"

	"github.com/fleetprof/fleetprof/bench/internal/rig"
)

type settings struct {
	hosts, services, samples   int
	interval, span, pace, rest time.Duration
	seed                       uint64
	only                       string
}

func main() {
	var s settings
	flag.IntVar(&s.hosts, "hosts", 50, "number of hosts")
	flag.IntVar(&s.services, "services", 5, "number of services, over which the hosts are dealt")
	flag.IntVar(&s.samples, "samples", 1500, "samples in an upload")
	flag.DurationVar(&s.interval, "interval", 15*time.Second, "simulated time that an upload covers")
	flag.DurationVar(&s.span, "span", 10*time.Minute, "simulated time in all, at most an hour")
	flag.DurationVar(&s.pace, "pace", 8*time.Second, "real time for each interval")
	flag.DurationVar(&s.rest, "rest", 2*time.Minute, "how long the servers rest after the last upload; their CPU in that time counts")
	flag.Uint64Var(&s.seed, "seed", 1, "seed of the draws")
	flag.StringVar(&s.only, "only", "", "make one pass alone: cost or freshness")
	rig.RunContest(func(ctx context.Context, contest rig.Contest) error { return run(ctx, contest, s) })
}

func run(ctx context.Context, contest rig.Contest, s settings) error {
	switch {
	case s.hosts < 1 || s.services < 1 || s.samples < 1 || s.interval <= 0 || s.pace <= 0:
		return errors.New("-hosts, -services, -samples, -interval and -pace must be positive")
	case s.span < s.interval || s.span > time.Hour:
		return errors.New("-span must be from one -interval to an hour")
	case s.only != "" && s.only != "cost" && s.only != "freshness":
		return errors.New("-only must be cost or freshness")
	}
	uploads, err := drawLoad(ctx, contest.Stacks, s)
	if err == nil && s.only != "freshness" {
		err = compareCost(ctx, contest, uploads)
	}
	if err == nil && s.only != "cost" {
		err = compareFreshness(ctx, contest, uploads)
	}
	return err
}

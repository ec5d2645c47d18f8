// Package nightly owns the AutoFDO profiles in a store: what one night makes of
// the code table, where it is published, and when an earlier profile is kept instead.
//
//	afdo/latest/ARCH/BINARY.afdo      gcov version 3
//	afdo/latest/ARCH/BINARY.gcov2     beside it, if GCC 15 or earlier built the binary
//	afdo/latest/ARCH/BINARY.llvm      beside it, if clang did
//	afdo/latest/ARCH/BINARY.json      the manifest
//	afdo/YYYY-MM-DD/ARCH/BINARY.*     the same for each night; only the manifest, with the reason, if it was skipped
package nightly

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/apache/arrow/go/v17/arrow"

	"github.com/fleetprof/fleetprof/internal/archive"
	"github.com/fleetprof/fleetprof/internal/archive/selector"
	"github.com/fleetprof/fleetprof/internal/autofdo/derive"
	"github.com/fleetprof/fleetprof/internal/store"
	"github.com/fleetprof/fleetprof/symbolize"
)

// Folder holds all profiles, and Latest the newest good one of each binary.
const (
	Folder = "afdo/"
	Latest = Folder + "latest/"
)

// DefaultMinSamples is enough for a small program. A large one wants a hundred times as many.
const DefaultMinSamples = 1000

// Options says what one night publishes.
type Options struct {
	// From and To bound the hours whose samples count. A zero time is no bound.
	From, To time.Time
	// Date is the night. Zero means today, in UTC.
	Date time.Time
	// Select can leave out rows, as {binary!~"/usr/lib/.*"} does those of system libraries.
	Select selector.Selector
	// MinSamples is what a profile needs to replace one that had more. Zero means [DefaultMinSamples].
	MinSamples int64
	// Only, if set, limits the night to one binary of its [Survey].
	Only *Binary
}

func (o Options) window() archive.Request {
	return archive.Request{Table: archive.Code, From: o.From, To: o.To, Select: o.Select}
}

// count returns the builds that the night is to publish.
func (o Options) count(ctx context.Context, bucket store.Bucket) (_ []*derive.Build, err error) {
	request := o.window()
	if o.Only != nil {
		if request, err = o.Only.narrow(request); err != nil {
			return nil, err
		}
	}
	var counts derive.Counts
	err = archive.Scan(ctx, bucket, request, func(record arrow.Record) error { counts.Add(record); return nil })
	return slices.DeleteFunc(counts.Builds(), func(b *derive.Build) bool { return o.Only != nil && !slices.Contains(o.Only.names(), asInJSON(b.Name)) }), err
}

// Result is what a night did for one program.
type Result struct {
	// Binary is the program's file name, or a library's SONAME.
	Binary, Arch string
	// Samples counts the samples that fell in the program.
	Samples int64
	// Key is the version 3 profile that was written. If it is empty, Reason says why.
	Key, Reason string
}

// Publish makes a profile for each program that was sampled in the window, over all its hosts and releases.
// It may be repeated, and nights may be caught up in any order, but only one call at a time may publish a binary.
// An error means that the store or a symbol server failed, and that the night should be tried again.
func Publish(ctx context.Context, bucket store.Bucket, symbolizer *symbolize.Symbolizer, options Options) ([]Result, error) {
	if options.Date.IsZero() {
		options.Date = time.Now()
	}
	options.MinSamples = cmp.Or(options.MinSamples, DefaultMinSamples)

	builds, err := options.count(ctx, bucket)
	if err != nil {
		return nil, err
	}
	if builds, err = withSONAMEs(ctx, symbolizer, builds); err != nil {
		return nil, err
	}
	programs, err := derive.Programs(ctx, symbolizer, builds)
	if err != nil {
		return nil, err
	}
	published, err := list(ctx, bucket, Latest, namesakesOf(programs))
	if err != nil {
		return nil, err
	}
	n := night{bucket: bucket, symbolizer: symbolizer, Options: options}
	var results []Result
	var failures []error
	for i, place := range assignPaths(programs, published) {
		result, err := n.publish(ctx, programs[i], place)
		if err != nil {
			failures = append(failures, fmt.Errorf("the AutoFDO profile of %s: %w", result.Binary, err))
			result.Key, result.Reason = "", err.Error()
		}
		if ctx.Err() != nil {
			return results, ctx.Err()
		}
		results = append(results, result)
	}
	return results, errors.Join(failures...)
}

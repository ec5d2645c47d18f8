package local

import (
	"context"
	"os"
	"runtime/debug"
	"runtime/metrics"
	"time"
)

// holdMemory makes the collector keep the process near a bound, until ctx ends. Left alone it lets the heap
// grow to twice what is in use. Work that needs more, such as indexing a large binary, lifts the limit
// for as long as it lasts, since a fixed one would have the collector run without a break.
func holdMemory(ctx context.Context, bound int64) {
	if os.Getenv("GOMEMLIMIT") != "" {
		return
	}
	// Below the bound there is no need to collect as often as Go would.
	if os.Getenv("GOGC") == "" {
		debug.SetGCPercent(300)
	}
	// The rest is for the program's own code, and for the binaries and indexes that it maps.
	limit := bound * 5 / 8
	live := []metrics.Sample{{Name: "/gc/heap/live:bytes"}}
	for ticks := time.Tick(200 * time.Millisecond); ; {
		metrics.Read(live)
		const overhead = 32 << 20
		debug.SetMemoryLimit(max(limit, int64(live[0].Value.Uint64())*5/4+overhead))
		select {
		case <-ticks:
		case <-ctx.Done():
			return
		}
	}
}

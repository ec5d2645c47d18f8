package assemble

import (
	"bytes"
	"cmp"
	"maps"
	"slices"

	"github.com/fleetprof/fleetprof/ingest/internal/perfevent"
)

// maxDeferredBytes bounds the samples that wait for a thread to return to user space.
const maxDeferredBytes = 8 << 20

// deferredSamples holds samples whose user frames the kernel will send later.
type deferredSamples struct {
	byCookie map[uint64][]heldSample
	bytes    int
}

type heldSample struct {
	event  *perfevent.Event
	record perfevent.Record
	time   uint64
}

func deferredCookie(chain perfevent.Words) (uint64, bool) {
	if n := chain.Len(); n >= 2 && chain.At(n-2) == perfevent.ContextDeferred {
		return chain.At(n - 1), true
	}
	return 0, false
}

func (a *Assembler) suspend(cookie uint64, event *perfevent.Event, r perfevent.Record, time uint64) error {
	pending := &a.deferred
	if pending.byCookie == nil {
		pending.byCookie = make(map[uint64][]heldSample)
	}
	pending.byCookie[cookie] = append(pending.byCookie[cookie], heldSample{event, bytes.Clone(r), time})
	if pending.bytes += len(r); pending.bytes > maxDeferredBytes {
		return a.abandon(maxDeferredBytes / 2)
	}
	return nil
}

// resume adds the samples that waited for a cookie.
func (a *Assembler) resume(cookie uint64, userChain perfevent.Words) error {
	held := a.deferred.byCookie[cookie]
	delete(a.deferred.byCookie, cookie)
	for _, h := range held {
		a.deferred.bytes -= len(h.record)
		h.event.Decode(h.record, &a.sample)
		if err := a.addSample(h.event, userChain, h.time); err != nil {
			return err
		}
	}
	return nil
}

// abandon stops waiting, oldest sample first, until at most keep bytes are held.
func (a *Assembler) abandon(keep int) error {
	held := a.deferred.byCookie
	cookies := slices.Sorted(maps.Keys(held))
	slices.SortStableFunc(cookies, func(x, y uint64) int { return cmp.Compare(held[x][0].time, held[y][0].time) })
	for _, cookie := range cookies {
		if a.deferred.bytes <= keep {
			break
		}
		if err := a.resume(cookie, nil); err != nil {
			return err
		}
	}
	return nil
}

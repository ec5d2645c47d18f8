package perfdata

import (
	"fmt"

	"github.com/fleetprof/fleetprof/ingest/internal/perfevent"
)

// The kinds of AUX data, PERF_AUXTRACE_* in perf.
const (
	traceIntelPT   = 1
	traceIntelBTS  = 2
	traceCoreSight = 3
	traceSPE       = 4
)

var traceNames = map[uint32]string{traceIntelPT: "Intel PT", traceIntelBTS: "Intel BTS", traceCoreSight: "CoreSight"}

// trace is what is known of a capture's AUX data.
type trace struct {
	kind uint32
	// seen is set once there has been any.
	seen    bool
	counter counterClock
}

// auxBuffer is the header of one stretch of AUX data. thread and cpu are noOne unless it is of just that one.
type auxBuffer struct {
	size        uint64
	thread, cpu uint32
}

const noOne = ^uint32(0)

func parseAuxBuffer(record perfevent.Record) auxBuffer {
	c := record.Body()
	size := min(c.U64(), 1<<62)
	c.Bytes(8 + 8 + 4) // The offset, the reference and the index.
	return auxBuffer{size: size, thread: c.U32(), cpu: c.U32()}
}

// takeTrace reads or passes over the data that follows an AUXTRACE record.
func (r *reader) takeTrace(buffer auxBuffer, from source) error {
	r.trace.seen = r.trace.seen || buffer.size > 0
	// The kernel maps many pages around each that is touched, so even data that is passed over must be let go of.
	if err := r.advance(int(min(buffer.size, progressBytes))); err != nil {
		return stop(err)
	}
	if r.trace.kind != traceSPE {
		return skipBulk(from, buffer.size)
	}
	data, err := from.take(buffer.size)
	if failure := r.addSPE(buffer, data); failure != nil {
		return stop(failure)
	}
	return inside(err)
}

// explainTrace tells of a trace that gave no samples. That is an error if the capture holds nothing else.
func (r *reader) explainTrace(result Result) (Result, error) {
	const perfInject, simpleperfInject = "perf inject -i FILE -o NEW --itrace=i1000il --strip", "simpleperf inject -i FILE -o NEW"
	var problem error
	switch name := traceNames[r.trace.kind]; {
	case !r.trace.seen, r.trace.kind == traceSPE && result.Samples > 0:
		return result, nil
	case r.trace.kind == traceSPE:
		problem = fmt.Errorf("its Arm SPE data holds no sound record; see what it holds with %q", "perf report -D -i FILE")
	case r.format == "simpleperf":
		problem = fmt.Errorf("it holds a raw CoreSight trace, which is not read; decode it with %q, and give NEW", simpleperfInject)
	case name != "":
		problem = fmt.Errorf("it holds a raw %s trace, which is not read; decode it with %q, and give NEW", name, perfInject)
	default:
		problem = fmt.Errorf("it holds a raw trace of type %d, which is not read; decode it with %q, and give NEW", r.trace.kind, perfInject)
	}
	if result.Samples == 0 {
		return result, problem
	}
	result.Warnings = append(result.Warnings, problem.Error())
	return result, nil
}

// counterClock turns ticks of the hardware's counter into the times of records, as PERF_RECORD_TIME_CONV says.
type counterClock struct {
	shift, multiplier, zero uint64
	// A counter that is narrower than 64 bits is extended from the reading cycles.
	cycles, mask uint64
}

func parseCounterClock(record perfevent.Record) counterClock {
	c := record.Body()
	clock := counterClock{shift: c.U64() & 63, multiplier: c.U64(), zero: c.U64(), mask: ^uint64(0)}
	if cycles, mask, flags := c.U64(), c.U64(), c.Bytes(2); !c.Short && flags[1] != 0 {
		clock.cycles, clock.mask = cycles, mask
	}
	return clock
}

func (c counterClock) known() bool { return c.multiplier != 0 }

// time splits the ticks at the shift, since their product with the multiplier is wider than 64 bits.
func (c counterClock) time(ticks uint64) uint64 {
	ticks = c.cycles + (ticks-c.cycles)&c.mask
	whole, rest := ticks>>c.shift, ticks&(1<<c.shift-1)
	return c.zero + whole*c.multiplier + rest*c.multiplier>>c.shift
}

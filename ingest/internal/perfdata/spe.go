package perfdata

import (
	"container/heap"
	"math"
	"slices"
	"strings"

	"github.com/fleetprof/fleetprof/ingest/internal/assemble"
	"github.com/fleetprof/fleetprof/ingest/internal/perfevent"
	"github.com/fleetprof/fleetprof/ingest/internal/spe"
)

const (
	speEventName = "arm_spe"
	// maxHeldSPEBytes bounds the buffers of a pipe that wait to be put in time order.
	maxHeldSPEBytes = 64 << 20
	// speBufferBytes is about what a waiting buffer takes beside its data, and speRecordBytes what a record takes in it.
	speBufferBytes = 128
	speRecordBytes = 32
)

// speState merges the records of Arm SPE with the switches and mappings of their time.
//
// perf writes a buffer long after the records that it spans. So a first pass over a file only
// lists the buffers, and a second decodes each in place as its time comes. No record is kept.
type speState struct {
	// decodes is set for the second pass, and for a pipe, which has only one.
	decodes bool
	waiting speBuffers
	// heldBytes counts the data of waiting buffers, if those are copies.
	heldBytes int
	threads   speThreads
	event     *perfevent.Event
	// ownerless counts the records of no known thread.
	ownerless int64
}

func (s *speState) bytes() int64 {
	return speBufferBytes*int64(len(s.waiting)) + int64(s.heldBytes) + s.threads.bytes()
}

func (r *reader) decodesSPE() bool { return r.spe.decodes && r.trace.kind == traceSPE }

type speBuffer struct {
	auxBuffer
	decoder spe.Decoder
	next    spe.Record
	time    uint64
	// heldBytes is the memory that it takes, if its data is a copy.
	heldBytes int
}

// speBuffers is a heap, with the buffer whose next record is the earliest on top.
type speBuffers []*speBuffer

func (h speBuffers) Len() int           { return len(h) }
func (h speBuffers) Less(i, j int) bool { return h[i].time < h[j].time }
func (h speBuffers) Swap(i, j int)      { h[i], h[j] = h[j], h[i] }
func (h *speBuffers) Push(buffer any)   { *h = append(*h, buffer.(*speBuffer)) }

func (h *speBuffers) Pop() any {
	last := (*h)[len(*h)-1]
	*h = slices.Delete(*h, len(*h)-1, len(*h))
	return last
}

// step moves on to the next record, and reports whether there is one.
func (b *speBuffer) step(clock counterClock) (more bool) {
	if b.next, more = b.decoder.Next(); b.next.Timestamp != 0 && clock.known() {
		b.time = clock.time(b.next.Timestamp)
	}
	return more
}

// speReader returns the reader for the second pass over a file.
func (r *reader) speReader() *reader {
	second := newReader(r.ctx, r.Config)
	second.spe, second.onlySPE = speState{decodes: true, waiting: r.spe.waiting}, true
	second.trace.counter, second.memory.charged = r.trace.counter, r.memory.charged
	if second.clock.lastSample = r.clock.lastSample; r.clock.lastSample == 0 {
		second.clock.lastSample = max(r.lastSPETime(), r.queue.Latest())
	}
	return second
}

// addSPERecords passes over a file once more. Its rows come last, for the reason that [reader.addWaits] gives.
func (r *reader) addSPERecords(files [][]byte, result Result) (Result, error) {
	added, err := r.speReader().read(files)
	result.Samples += added.Samples
	for _, warning := range added.Warnings {
		if !slices.Contains(result.Warnings, warning) {
			result.Warnings = append(result.Warnings, warning)
		}
	}
	return result, err
}

// lastSPETime returns the end of the buffer that starts last.
func (r *reader) lastSPETime() uint64 {
	var last speBuffer
	for _, buffer := range r.spe.waiting {
		if buffer.time >= last.time {
			last = *buffer
		}
	}
	for more := true; more; {
		more = last.step(r.trace.counter)
	}
	return last.time
}

// addSPE takes each buffer in the order of the file.
func (r *reader) addSPE(header auxBuffer, data []byte) error {
	buffer := &speBuffer{auxBuffer: header, decoder: spe.Decoder{Rest: data}}
	more := buffer.step(r.trace.counter)
	switch timed := more && buffer.time != 0; {
	case timed && r.onlySPE: // The first pass has listed it.
		return nil
	case timed:
		heap.Push(&r.spe.waiting, buffer)
		if r.spe.decodes {
			buffer.heldBytes = cap(data)
			if r.spe.heldBytes += buffer.heldBytes; r.spe.heldBytes > maxHeldSPEBytes {
				return r.drain()
			}
		}
		return nil
	case !r.spe.decodes:
		return nil
	}
	// Without times, all that is known is that it follows what came before it in the file.
	if err := r.queue.Drain(); err != nil {
		return err
	}
	for ; more; more = buffer.step(counterClock{}) {
		if err := r.addSPERecord(buffer, r.queue.Latest()); err != nil {
			return err
		}
	}
	r.assembler.Totals.Damaged += buffer.decoder.Damaged
	return nil
}

// decodeSPEUntil adds the waiting records that are no later than a time.
func (r *reader) decodeSPEUntil(time uint64) error {
	for s := &r.spe; s.decodes && len(s.waiting) > 0 && s.waiting[0].time <= time; {
		buffer := s.waiting[0]
		if err := r.addSPERecord(buffer, buffer.time); err != nil {
			return err
		}
		if buffer.step(r.trace.counter) {
			heap.Fix(&s.waiting, 0)
			continue
		}
		heap.Pop(&s.waiting)
		s.heldBytes -= buffer.heldBytes
		r.assembler.Totals.Damaged += buffer.decoder.Damaged
	}
	return nil
}

// drain delivers all that waits for time order.
func (r *reader) drain() error {
	if err := r.queue.Drain(); err != nil {
		return err
	}
	return r.decodeSPEUntil(math.MaxUint64)
}

// addSPERecord adds a buffer's next record. Each is a sample, as in perf, but only a retired branch counts as one.
func (r *reader) addSPERecord(buffer *speBuffer, time uint64) error {
	record := &buffer.next
	operation := assemble.Operation{PC: record.PC, Kernel: record.Kernel}
	if operation.PID, operation.TID = r.spe.threads.owner(buffer); operation.TID == noOne {
		r.spe.ownerless++
	}
	if record.Class == spe.Branch && record.Retired && !record.Crosses {
		if operation.Target, operation.NotTaken = record.Target, record.NotTaken; record.NotTaken {
			const instructionBytes = 4
			operation.Target = record.PC + instructionBytes
		}
	}
	if !r.clock.exact {
		r.assembler.ClockOffset = r.clock.offset(time, max(time, r.queue.Latest()))
	}
	if err := r.advance(speRecordBytes); err != nil {
		return err
	}
	return r.assembler.AddOperation(r.speEvent(), operation, time)
}

// speEvent returns the event of all SPE records. Its name leaves out the PMU's number and the terms, so that hosts merge.
func (r *reader) speEvent() *perfevent.Event {
	if r.spe.event != nil {
		return r.spe.event
	}
	event := &perfevent.Event{Name: speEventName, Attr: perfevent.Attr{Type: perfevent.TypeRaw, SampleType: perfevent.SampleIP, Period: 1}}
	i := slices.IndexFunc(r.events.List, func(e *perfevent.Event) bool {
		return strings.HasPrefix(e.Name, speEventName) || e.Name == "" && e.Type > perfevent.TypeRaw
	})
	if i >= 0 {
		event.Period = max(r.events.List[i].Period, 1)
		if _, modifiers := r.events.List[i].Split(); modifiers != "" {
			event.Name += ":" + modifiers
		}
	}
	r.spe.event = event
	return event
}

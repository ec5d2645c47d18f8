package perfdata

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"time"

	"github.com/fleetprof/fleetprof/ingest/internal/assemble"
	"github.com/fleetprof/fleetprof/ingest/internal/perfevent"
	"github.com/fleetprof/fleetprof/ingest/internal/track"
	"github.com/fleetprof/fleetprof/schemas/batch"
)

const (
	// maxCopiedBytes bounds the records of a pipe or a compressed capture that wait to be put in time order.
	maxCopiedBytes = 96 << 20
	// progressBytes is how many bytes of records pass between calls of Config.Progress.
	progressBytes = 8 << 20
)

// Config says how to read a capture.
type Config struct {
	Labels         map[string]string
	KeepStackBytes bool
	// End is when the capture ended, for one that has no wall clock.
	End time.Time
	// RoughTimes lets the capture begin at End instead, which may save a pass over it.
	RoughTimes bool
	// Describe, if set, may add to what the capture says of a binary. kernelID is the kernel's build ID, or "".
	Describe func(binary *track.Binary, arch batch.Arch, kernelID string)
	// Member is for [track.Tracker].
	Member func(*perfevent.Mmap) (path string, start uint64, ok bool)
	// HoldsJIT is for [track.Tracker]. It is asked only about files for which the capture has no build ID.
	HoldsJIT func(*perfevent.Mmap, []track.Writer) bool
	// Finish, if set, may add to a batch before Emit. clockOffset leads from the records' times to the wall clock.
	Finish func(b *batch.Batch, clockOffset int64)
	// Progress, if set, is called now and then with how many bytes of each file are yet to be read.
	Progress func(unread []int)
	// Idle is called when a pipe has emitted all that it has for now.
	Idle func() error
	// Emit receives each batch, without its identity.
	Emit func(*batch.Batch) error
}

// Result tells what a capture held.
type Result struct {
	assemble.Totals
	Format   string
	Warnings []string
}

type reader struct {
	memory memoryUse
	Config
	ctx       context.Context
	events    perfevent.Events
	eventIDs  int
	queue     perfevent.Queue
	assembler *assemble.Assembler
	clock     clock
	files     []*memory

	waits  waits
	offCPU *assemble.OffCPU
	// checkedEvents is how many events there were when they were last looked at for waits.
	checkedEvents int

	trace trace
	spe   speState
	// onlySPE is set for the pass that adds SPE records to the samples of the first.
	onlySPE bool

	buildIDs     map[string]string
	androidFiles map[string]*androidFile
	kernelID     string
	hasParts     bool

	format           string
	warnings         []string
	cutShort         bool
	unknown, orphans int64
	sinceProgress    int
}

func newReader(ctx context.Context, config Config) *reader {
	r := &reader{
		Config: config, ctx: ctx, format: "perf.data", clock: clock{end: config.End},
		buildIDs: map[string]string{}, androidFiles: map[string]*androidFile{},
	}
	r.assembler = assemble.New(assemble.Config{
		Events: &r.events, Labels: config.Labels, KeepStackBytes: config.KeepStackBytes, Describe: r.describe, Emit: r.emit,
	})
	r.assembler.Tracker.Member = config.Member
	r.assembler.Tracker.HoldsJIT = r.holdsJIT
	r.queue = perfevent.Queue{Deliver: r.deliver, MaxCopiedBytes: maxCopiedBytes}
	return r
}

// Read reads a whole capture, in file or pipe mode. files holds its bytes,
// followed by those of data.0, data.1 and so on if perf wrote it with --threads.
// The last batch is emitted only after every record has been read.
func Read(ctx context.Context, files [][]byte, config Config) (Result, error) {
	r := newReader(ctx, config)
	result, err := r.read(files)
	if err == nil && r.hasWaits() {
		result, err = r.addWaits(files, result)
	}
	if err == nil && r.trace.seen && r.trace.kind == traceSPE {
		result, err = r.addSPERecords(files, result)
	}
	if err != nil {
		return result, err
	}
	return r.explainTrace(result)
}

func (r *reader) read(files [][]byte) (Result, error) {
	start, end := pipeHeaderBytes, len(files[0])
	if !IsPipe(files[0]) {
		var err error
		if start, end, err = r.readHeader(files[0]); err != nil {
			return r.result(), err
		}
	}
	if r.hasParts && len(files) == 1 {
		return r.result(), errors.New("this is only the header of a capture made with --threads; give the folder that holds it and its data.N files")
	}
	runs := append([][]byte{files[0][start:end]}, files[1:]...)
	if !r.clock.exact && r.clock.lastSample == 0 && !r.RoughTimes {
		r.clock.lastSample = r.findLastSample(runs)
	}
	return r.finish(r.merge(r.streams(runs, r.handle, r.takeTrace)))
}

func (r *reader) streams(runs [][]byte, handle func(perfevent.Record, bool) error, takeTrace func(auxBuffer, source) error) []*stream {
	streams := make([]*stream, len(runs))
	r.files = make([]*memory, len(runs))
	for i, run := range runs {
		r.files[i] = &memory{run}
		streams[i] = &stream{ctx: r.ctx, outer: r.files[i], stable: true, handle: handle, takeTrace: takeTrace}
	}
	return streams
}

// merge reads streams to their ends, always going on with the one that is furthest behind.
func (r *reader) merge(streams []*stream) error {
	const stride = 64
	for _, s := range streams {
		defer s.close()
	}
	for len(streams) > 0 {
		behind := 0
		for i, s := range streams {
			if s.time < streams[behind].time {
				behind = i
			}
		}
		var err error
		for i := 0; i < stride && err == nil; i++ {
			err = streams[behind].step()
		}
		streams[behind].time = r.queue.Previous()
		if err != nil {
			if err := r.ended(err); err != nil {
				return err
			}
			streams = append(streams[:behind:behind], streams[behind+1:]...)
		}
	}
	return nil
}

// stopped wraps an error that is no fault of the capture, so that it is never taken for its end.
type stopped struct{ cause error }

func (s stopped) Error() string { return s.cause.Error() }

func stop(err error) error {
	if err == nil || errors.As(err, new(stopped)) {
		return err
	}
	return stopped{err}
}

// ended turns the reason why a stream ended into a warning, or else returns it.
func (r *reader) ended(err error) error {
	var s stopped
	switch {
	case errors.As(err, &s):
		return s.cause
	case errors.Is(err, errDamaged):
		r.warn("%v; the samples before it were read, and any after it are lost", err)
	case errors.Is(err, io.ErrUnexpectedEOF):
		if !r.cutShort {
			r.warn("the capture is cut short inside a record; all whole samples were read")
		}
	case !errors.Is(err, io.EOF):
		return err
	}
	return nil
}

func (r *reader) finish(err error) (Result, error) {
	for _, step := range []func() error{r.drain, r.assembler.Settle, r.assembler.Flush} {
		if err == nil {
			err = step()
		}
	}
	if r.unknown > 0 {
		r.warn("%d records of unknown types were passed over", r.unknown)
	}
	if r.spe.ownerless > 0 {
		r.warn("%d SPE records are of no known thread; record to a file, as root or with --switch-events and ts_enable=1", r.spe.ownerless)
	}
	if n := r.orphans + r.assembler.Totals.Damaged; n > 0 {
		r.warn("%d records were damaged or belong to no event, and were passed over", n)
	}
	if s := (stopped{}); errors.As(err, &s) {
		err = s.cause
	}
	return r.result(), err
}

func (r *reader) result() Result {
	return Result{Totals: r.assembler.Totals, Format: r.format, Warnings: r.warnings}
}

func (r *reader) warn(format string, args ...any) {
	r.warnings = append(r.warnings, fmt.Sprintf(format, args...))
}

// handle takes each record in the order of the file.
func (r *reader) handle(record perfevent.Record, stable bool) error {
	if err := r.reportProgress(record); err != nil {
		return stop(err)
	}
	switch kind := record.Type(); kind {
	case perfevent.RecordSample, perfevent.RecordMmap, perfevent.RecordMmap2, perfevent.RecordComm, perfevent.RecordFork, perfevent.RecordExit,
		perfevent.RecordLost, perfevent.RecordLostSamples, perfevent.RecordKsymbol, perfevent.RecordDeferredChain:
		if event := r.events.Of(record); event != nil {
			return stop(r.queue.Push(event, record, stable))
		}
		r.orphans++
	case perfevent.RecordSwitch, perfevent.RecordSwitchCPUWide, recordTraceStart:
		if event := r.events.Of(record); event != nil && (r.waits != noWaits && record.IsSwitch() || r.decodesSPE()) {
			return stop(r.queue.Push(event, record, stable))
		}
	case recordRound:
		if len(r.files) <= 1 {
			return stop(r.queue.EndRound())
		}
	default:
		if kind == 0 || kind > lastKernelRecord && kind < recordAttr || kind > lastPerfRecord {
			r.unknown++
		}
		return stop(r.readDescription(record))
	}
	return nil
}

// readDescription reads the records by which a pipe tells what a file has in its header.
func (r *reader) readDescription(record perfevent.Record) error {
	const updateName = 2
	switch c := record.Body(); record.Type() {
	case recordAttr:
		if len(c.Rest) < minAttrBytes {
			return errHeader
		}
		attr := c.Bytes(uint64(max(le.Uint32(c.Rest[4:]), minAttrBytes)))
		return r.addEvent(attr, c.Rest)
	case recordFeature:
		r.readFeature(c.U64(), c.Rest)
	case recordTraceInfo:
		r.trace.kind = c.U32()
	case recordTimeConv:
		r.trace.counter = parseCounterClock(record)
	case recordBuildID:
		r.readBuildID(record)
	case recordEventType:
		config, name := c.U64(), c.Text()
		for _, event := range r.events.List {
			if event.Type == perfevent.TypeTracepoint && event.Config == config && event.Name == "" {
				event.Name = name
			}
		}
	case recordThreadMap: // perf record -a or -C lists the one thread -1.
		threads, first := c.U64(), c.U32()
		r.assembler.CPUWide = threads == 1 && int32(first) == -1
	case recordEventUpdate:
		if kind, event := c.U64(), r.events.ByID(c.U64()); kind == updateName && event != nil {
			event.Name = c.Text()
		}
	}
	return nil
}

// deliver takes each record in time order.
func (r *reader) deliver(event *perfevent.Event, record perfevent.Record, time uint64) error {
	if r.decodesSPE() {
		if err := r.decodeSPEUntil(time); err != nil {
			return err
		}
		r.spe.threads.follow(event, record, time)
		if r.onlySPE && (record.Type() == perfevent.RecordSample || record.IsSwitch()) {
			return r.reportProgress(record)
		}
	}
	if record.Type() != perfevent.RecordSample && !record.IsSwitch() { // A mapping may copy all those of its process.
		if err := r.charge(); err != nil {
			return err
		}
	}
	if !r.clock.exact && (record.Type() == perfevent.RecordSample || record.IsSwitch() && !r.clock.known) {
		r.assembler.ClockOffset = r.clock.offset(time, r.queue.Latest())
	}
	if err := r.reportProgress(record); err != nil {
		return err
	}
	if r.waits != noWaits && (record.Type() == perfevent.RecordSample || record.IsSwitch()) {
		if done, err := r.timeWaits(event, record, time); done || err != nil {
			return err
		}
	}
	return r.assembler.Record(event, record, time)
}

func (r *reader) reportProgress(record perfevent.Record) error {
	r.memory.note(record)
	return r.advance(len(record))
}

// advance counts bytes that were read, and now and then reports progress and checks the limits.
func (r *reader) advance(bytes int) error {
	r.memory.read += int64(bytes)
	if r.sinceProgress += bytes; r.sinceProgress < progressBytes {
		return nil
	}
	r.sinceProgress = 0
	if r.Progress != nil {
		unread := make([]int, len(r.files))
		for i, file := range r.files {
			unread[i] = len(file.rest)
		}
		r.Progress(unread)
	}
	return cmp.Or(context.Cause(r.ctx), r.charge())
}

func (r *reader) emit(b *batch.Batch) error {
	if r.Finish != nil {
		r.Finish(b, r.assembler.ClockOffset)
	}
	return r.Emit(b)
}

func (r *reader) holdsJIT(m *perfevent.Mmap, writers []track.Writer) bool {
	return r.HoldsJIT != nil && r.buildIDs[m.Path] == "" && r.androidFiles[m.Path] == nil && r.HoldsJIT(m, writers)
}

// describe fills in what the capture says of a binary.
func (r *reader) describe(binary *track.Binary, arch batch.Arch) {
	path := binary.Source.Path
	switch {
	case binary.Path == track.KernelPath:
		path = track.KernelPath
	case binary.Origin == batch.Origin_ORIGIN_VDSO && arch.WordBytes() == 4 && r.assembler.Arch.WordBytes() != 4:
		// perf lists the ID of its own, 64-bit vDSO under the plain name.
		path, binary.BuildID = "[vdso32]", ""
	}
	if binary.BuildID == "" {
		binary.BuildID = r.buildIDs[path]
	}
	if file := r.androidFiles[path]; file != nil && file.symbols.Len() > 0 {
		binary.Names = file.names(binary)
	}
	if r.Describe != nil {
		r.Describe(binary, arch, r.findKernelID())
	}
}

func (r *reader) findKernelID() string {
	if r.kernelID == "" {
		r.kernelID = r.buildIDs[track.KernelPath]
	}
	for _, m := range r.assembler.Tracker.Kernel.Code {
		if r.kernelID == "" && m.Binary.Path == track.KernelPath {
			r.kernelID = m.Binary.BuildID
		}
	}
	return r.kernelID
}

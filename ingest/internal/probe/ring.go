package probe

import (
	"encoding/binary"
	"errors"
	"fmt"
	"os"
	"sync/atomic"
	"time"
	"unsafe"

	"golang.org/x/sys/unix"

	"github.com/fleetprof/fleetprof/ingest/internal/perfevent"
)

var errLockedMemory = errors.New("the sample buffers are over the limit on locked memory; " +
	"raise the sysctl kernel.perf_event_mlock_kb or ulimit -l, grant CAP_IPC_LOCK, or lower --stack-bytes")

// ring is the buffer that all events of one CPU write to.
type ring struct {
	// fd is the first event, which the buffer is mapped from. listener is a copy of it that Go's poller waits on, or nil.
	fd       int
	listener *os.File
	mapped   []byte
	control  *unix.PerfEventMmapPage
	data     []byte

	events  []int
	byID    map[uint64]*perfevent.Event
	byEvent map[*perfevent.Event][]int
	// perThread says that the events follow threads, and not the CPU.
	perThread bool
	// owners, if not nil, holds for each thread the one event id whose samples count, since a thread may have an event twice.
	owners map[owner]uint64
	// reported sums the losses that records have told of.
	reported uint64
	// garbled says that a record made no sense, and what followed it was skipped.
	garbled bool

	// clock is the event of CPU time.
	clock *perfevent.Event
	// active says that the ring has been active since [Probe.silent] last checked it.
	active bool
	quiet  quiet

	// sentinel is an event whose clock stops for good when the CPU goes offline, or -1.
	sentinel int
	lifetime uint64
}

type owner struct {
	tid   uint32
	event *perfevent.Event
}

// newRing maps the buffer of an event, which it closes on failure.
func newRing(fd, size int, clock *perfevent.Event) (*ring, error) {
	page := os.Getpagesize()
	mapped, err := unix.Mmap(fd, 0, page+size, unix.PROT_READ|unix.PROT_WRITE, unix.MAP_SHARED)
	if err != nil {
		unix.Close(fd)
		if errors.Is(err, unix.EPERM) || errors.Is(err, unix.ENOMEM) {
			return nil, errLockedMemory
		}
		return nil, fmt.Errorf("mapping a sample buffer: %w", err)
	}
	return &ring{
		fd: fd, mapped: mapped, data: mapped[page:],
		control: (*unix.PerfEventMmapPage)(unsafe.Pointer(&mapped[0])),
		byID:    map[uint64]*perfevent.Event{}, byEvent: map[*perfevent.Event][]int{}, clock: clock, sentinel: -1,
	}, nil
}

// listen starts or stops passing the kernel's wake-ups on. Where that fails, the ring is read by the clock alone.
func (r *ring) listen(wanted bool, wake chan<- struct{}) {
	switch {
	case !wanted && r.listener != nil:
		r.listener.Close()
		r.listener = nil
	case wanted && r.listener == nil:
		if fd, err := unix.FcntlInt(uintptr(r.fd), unix.F_DUPFD_CLOEXEC, 0); err == nil {
			_ = unix.SetNonblock(fd, true)
			r.listener = os.NewFile(uintptr(fd), "perf event")
			go signal(r.listener, wake)
		}
	}
}

// signal passes the kernel's wake-ups on until the listener is closed. It waits in Go's
// poller: a thread that blocked in poll(2) would keep the runtime's monitor spinning.
func signal(listener *os.File, wake chan<- struct{}) {
	if raw, err := listener.SyscallConn(); err == nil {
		_ = raw.Read(func(uintptr) (done bool) {
			select {
			case wake <- struct{}{}:
			default:
			}
			return false
		})
	}
}

// add makes an event write here. The ring closes it, even after an error.
func (r *ring) add(fd int, event *perfevent.Event) error {
	r.events = append(r.events, fd)
	r.byEvent[event] = append(r.byEvent[event], fd)
	var id uint64
	if _, _, errno := unix.Syscall(unix.SYS_IOCTL, uintptr(fd), unix.PERF_EVENT_IOC_ID, uintptr(unsafe.Pointer(&id))); errno != 0 {
		return fmt.Errorf("asking for a perf event's id: %w", errno)
	}
	if r.byID[id] = event; fd == r.events[0] {
		return nil
	}
	return os.NewSyscallError("sharing a sample buffer", unix.IoctlSetInt(fd, unix.PERF_EVENT_IOC_SET_OUTPUT, r.events[0]))
}

// read takes all records, and returns their size. Only one that wraps around the end is copied, into scratch.
func (r *ring) read(scratch *[]byte, take func(*perfevent.Event, perfevent.Record)) uint64 {
	// The kernel counts in an unsigned long, whose width need not be ours. The lower
	// halves give the distance under either, since a ring is far smaller than 4 GiB.
	head := atomic.LoadUint64(&r.control.Data_head)
	filled := uint32(head) - uint32(r.control.Data_tail)
	for left := filled; left > 0; {
		// Records are aligned to 8 bytes, so a header never wraps.
		record := perfevent.Record(r.data[(uint32(head)-left)&uint32(len(r.data)-1):])
		size := record.Size()
		if size < perfevent.HeaderBytes+8 || size%8 != 0 || uint32(size) > left || left > uint32(len(r.data)) {
			r.garbled = true
			take(r.clock, perfevent.LostRecord(1))
			break
		}
		if size > len(record) {
			*scratch = append(append((*scratch)[:0], record...), r.data[:size-len(record)]...)
			record = *scratch
		}
		if event := r.eventOf(record[:size]); event != nil {
			take(event, record[:size])
		}
		left -= uint32(size)
		atomic.StoreUint64(&r.control.Data_tail, head-uint64(left))
	}
	atomic.StoreUint64(&r.control.Data_tail, head)
	return uint64(filled)
}

// eventOf returns nil for a sample that repeats another event's.
func (r *ring) eventOf(record perfevent.Record) *perfevent.Event {
	if record.Type() != perfevent.RecordSample {
		switch record.Type() {
		case perfevent.RecordSwitch, perfevent.RecordSwitchCPUWide: // Only the clock asks for them.
			return r.clock
		case perfevent.RecordLost:
			r.reported, r.active = r.reported+record.Lost(), true
		case perfevent.RecordExit: // Threads that each have a clock may all end before their first sample.
			r.active = r.active || r.perThread
		}
		return r.byID[binary.LittleEndian.Uint64(record[len(record)-8:])]
	}
	fields := record.Body()
	id, _, _, tid := fields.U64(), fields.U64(), fields.U32(), fields.U32()
	event := r.byID[id]
	r.active = r.active || event == r.clock
	if r.owners != nil {
		if active, known := r.owners[owner{tid, event}]; !known {
			r.owners[owner{tid, event}] = id
		} else if active != id {
			return nil
		}
	}
	return event
}

// unreported is 0 before Linux 6.0, where events cannot be asked.
func (r *ring) unreported() uint64 {
	var lost uint64
	for _, fd := range r.events {
		_, second := readEvent(fd)
		lost += second
	}
	return lost - min(lost, r.reported)
}

// clockCount returns how long the events of CPU time have been running.
func (r *ring) clockCount() (total time.Duration) {
	for _, fd := range r.byEvent[r.clock] {
		count, _ := readEvent(fd)
		total += time.Duration(count)
	}
	return total
}

// readEvent returns an event's count and what its read format puts after that, or zeros.
func readEvent(fd int) (count, second uint64) {
	var values [16]byte
	_, _ = unix.Read(fd, values[:])
	return binary.LittleEndian.Uint64(values[:]), binary.LittleEndian.Uint64(values[8:])
}

func (r *ring) watchCPU(cpu int) {
	attr := unix.PerfEventAttr{
		Type: unix.PERF_TYPE_SOFTWARE, Config: unix.PERF_COUNT_SW_DUMMY,
		Read_format: unix.PERF_FORMAT_TOTAL_TIME_ENABLED, Bits: unix.PerfBitExcludeKernel,
	}
	if fd, err := unix.PerfEventOpen(&attr, -1, cpu, -1, unix.PERF_FLAG_FD_CLOEXEC); err == nil {
		r.sentinel = fd
	}
}

// dead reports whether the CPU has been offline. Its events do not come back with it.
func (r *ring) dead() bool {
	if r.sentinel < 0 {
		return false
	}
	before := r.lifetime
	_, r.lifetime = readEvent(r.sentinel)
	return r.lifetime == before
}

func (r *ring) stop() {
	for _, fd := range r.events {
		_ = unix.IoctlSetInt(fd, unix.PERF_EVENT_IOC_DISABLE, 0) // Closing ends it in any case.
	}
}

func (r *ring) close() {
	for _, fd := range r.events[1:] {
		unix.Close(fd)
	}
	if r.sentinel >= 0 {
		unix.Close(r.sentinel)
	}
	_ = unix.Munmap(r.mapped) // It fails only for what is not mapped.
	r.listen(false, nil)
	unix.Close(r.fd)
}

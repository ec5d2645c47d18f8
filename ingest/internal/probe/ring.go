package probe

import (
	"encoding/binary"
	"errors"
	"fmt"
	"os"
	"sync/atomic"
	"unsafe"

	"golang.org/x/sys/unix"

	"github.com/fleetprof/fleetprof/ingest/internal/perfevent"
)

var errLockedMemory = errors.New("the sample buffers are over the limit on locked memory; " +
	"raise the sysctl kernel.perf_event_mlock_kb or ulimit -l, grant CAP_IPC_LOCK, or lower --stack-bytes")

// ring is the buffer that all events of one CPU write to.
type ring struct {
	// file is the first event, which the buffer is mapped from.
	file    *os.File
	mapped  []byte
	control *unix.PerfEventMmapPage
	data    []byte

	events []int
	byID   map[uint64]*perfevent.Event
	// owners, if not nil, holds the one id that is heard for each thread, since a thread may have an event twice.
	owners map[owner]uint64
	// reported sums the losses that records have told of.
	reported uint64

	// sentinel is an event whose clock stops for good when the CPU goes offline, or -1.
	sentinel int
	lifetime uint64
}

type owner struct {
	tid   uint32
	event *perfevent.Event
}

// newRing maps the buffer of an event, which it closes on failure.
func newRing(fd, size int, wake chan<- struct{}) (*ring, error) {
	page := os.Getpagesize()
	mapped, err := unix.Mmap(fd, 0, page+size, unix.PROT_READ|unix.PROT_WRITE, unix.MAP_SHARED)
	if err != nil {
		unix.Close(fd)
		if errors.Is(err, unix.EPERM) || errors.Is(err, unix.ENOMEM) {
			return nil, errLockedMemory
		}
		return nil, fmt.Errorf("mapping a sample buffer: %w", err)
	}
	_ = unix.SetNonblock(fd, true) // Without it nothing wakes us, and the ring is read by the clock alone.
	r := &ring{
		file: os.NewFile(uintptr(fd), "perf event"), mapped: mapped, data: mapped[page:],
		control: (*unix.PerfEventMmapPage)(unsafe.Pointer(&mapped[0])),
		byID:    map[uint64]*perfevent.Event{}, sentinel: -1,
	}
	go r.signal(wake)
	return r, nil
}

// signal passes the kernel's wake-ups on until the ring is closed. It waits in Go's
// poller: a thread that blocked in poll(2) would keep the runtime's monitor spinning.
func (r *ring) signal(wake chan<- struct{}) {
	if raw, err := r.file.SyscallConn(); err == nil {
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
	var id uint64
	if _, _, errno := unix.Syscall(unix.SYS_IOCTL, uintptr(fd), unix.PERF_EVENT_IOC_ID, uintptr(unsafe.Pointer(&id))); errno != 0 {
		return fmt.Errorf("asking for a perf event's id: %w", errno)
	}
	if r.byID[id] = event; fd == r.events[0] {
		return nil
	}
	return os.NewSyscallError("sharing a sample buffer", unix.IoctlSetInt(fd, unix.PERF_EVENT_IOC_SET_OUTPUT, r.events[0]))
}

// read takes all records. Only one that wraps around the end is copied, into scratch.
func (r *ring) read(scratch *[]byte, take func(*perfevent.Event, perfevent.Record)) {
	head, tail := atomic.LoadUint64(&r.control.Data_head), r.control.Data_tail
	for tail < head {
		// Records are aligned to 8 bytes, so a header never wraps.
		record := perfevent.Record(r.data[tail&uint64(len(r.data)-1):])
		size := record.Size()
		if size < perfevent.HeaderBytes+8 || uint64(size) > head-tail {
			tail = head
			break
		}
		if size > len(record) {
			*scratch = append(append((*scratch)[:0], record...), r.data[:size-len(record)]...)
			record = *scratch
		}
		if event := r.eventOf(record[:size]); event != nil {
			take(event, record[:size])
		}
		tail += uint64(size)
		atomic.StoreUint64(&r.control.Data_tail, tail)
	}
	atomic.StoreUint64(&r.control.Data_tail, tail)
}

// eventOf returns nil for a sample that repeats another event's.
func (r *ring) eventOf(record perfevent.Record) *perfevent.Event {
	if record.Type() != perfevent.RecordSample {
		if record.Type() == perfevent.RecordLost {
			r.reported += record.Lost()
		}
		return r.byID[binary.LittleEndian.Uint64(record[len(record)-8:])]
	}
	fields := record.Body()
	id, _, _, tid := fields.U64(), fields.U64(), fields.U32(), fields.U32()
	event := r.byID[id]
	if r.owners != nil {
		if heard, known := r.owners[owner{tid, event}]; !known {
			r.owners[owner{tid, event}] = id
		} else if heard != id {
			return nil
		}
	}
	return event
}

// unreported is 0 before Linux 6.0, where events cannot be asked.
func (r *ring) unreported() uint64 {
	var lost uint64
	for _, fd := range r.events {
		lost += secondValue(fd)
	}
	return lost - min(lost, r.reported)
}

// secondValue reads an event, and returns what its read format puts after the count, or 0.
func secondValue(fd int) uint64 {
	var values [16]byte
	_, _ = unix.Read(fd, values[:])
	return binary.LittleEndian.Uint64(values[8:])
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
	r.lifetime = secondValue(r.sentinel)
	return r.lifetime == before
}

func (r *ring) close() {
	for _, fd := range r.events[1:] {
		unix.Close(fd)
	}
	if r.sentinel >= 0 {
		unix.Close(r.sentinel)
	}
	_ = unix.Munmap(r.mapped) // It fails only for what is not mapped.
	r.file.Close()
}

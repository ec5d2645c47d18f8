package perfdata

import "github.com/fleetprof/fleetprof/ingest/internal/perfevent"

// maxLingeringThreads is how many threads may be known before one is forgotten as it exits. The kernel's work for it goes on a little longer.
const maxLingeringThreads = 1 << 16

// speThreads knows whose an SPE record is. Feed it records in time order.
type speThreads struct {
	// processes is keyed by thread, and running by CPU.
	processes map[uint32]uint32
	running   map[uint32]turn
}

// turn is a thread's time on a CPU.
type turn struct {
	thread uint32
	since  uint64
}

func (t *speThreads) follow(event *perfevent.Event, record perfevent.Record, time uint64) {
	if t.processes == nil {
		t.processes, t.running = map[uint32]uint32{}, map[uint32]turn{}
	}
	switch c := record.Body(); record.Type() {
	case perfevent.RecordComm:
		process, thread := c.U32(), c.U32()
		t.processes[thread] = process
	case perfevent.RecordFork:
		task, _ := record.Task()
		t.processes[task.TID] = task.PID
	case perfevent.RecordExit:
		if task, _ := record.Task(); len(t.processes) > maxLingeringThreads {
			delete(t.processes, task.TID)
		}
	case recordTraceStart:
		process, thread := c.U32(), c.U32()
		t.switchIn(event, record, process, turn{thread, time})
	case perfevent.RecordSwitch, perfevent.RecordSwitchCPUWide:
		if s, ok := event.Switch(record); ok && !s.Out {
			t.switchIn(event, record, s.PID, turn{s.TID, time})
		}
	}
}

func (t *speThreads) switchIn(event *perfevent.Event, record perfevent.Record, process uint32, next turn) {
	t.processes[next.thread] = process
	if cpu, ok := event.CPU(record); ok {
		t.running[cpu] = next
	}
}

// owner returns whose a buffer's next record is, or noOne.
func (t *speThreads) owner(buffer *speBuffer) (process, thread uint32) {
	thread = buffer.thread
	if buffer.next.HasThread {
		thread = buffer.next.Thread
	} else if current, ok := t.running[buffer.cpu]; ok && current.since <= buffer.time { // A pipe's buffer may come too late to tell.
		thread = current.thread
	}
	if process, known := t.processes[thread]; known {
		return process, thread
	}
	return thread, thread
}

func (t *speThreads) bytes() int64 { return 32 * int64(len(t.processes)+len(t.running)) }

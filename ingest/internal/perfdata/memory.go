package perfdata

import (
	"github.com/fleetprof/fleetprof/ingest/internal/perfevent"
	"github.com/fleetprof/fleetprof/internal/limit/budget"
)

const (
	// chargeStep is how far ahead of its use memory is charged.
	chargeStep = 4 << 20
	// maxAssemblyBytes is about what the batches in hand and the mapped pages of a file take.
	maxAssemblyBytes = 16 << 20
)

// memoryUse follows what reading a capture holds.
type memoryUse struct {
	// described counts the records whose content is kept to the end.
	read, described, charged int64
}

func (m *memoryUse) note(record perfevent.Record) {
	switch record.Type() {
	case recordAttr, recordBuildID, perfevent.RecordKsymbol:
		m.described += 4 * int64(len(record))
	}
}

// charge counts the reader's growth against the memory budget of its upload.
func (r *reader) charge() error {
	m := &r.memory
	needed := min(m.read, maxAssemblyBytes) + m.described + r.queue.Bytes() + r.assembler.Tracker.Bytes() + r.spe.bytes()
	if needed <= m.charged {
		return nil
	}
	more := needed - m.charged + chargeStep
	m.charged += more
	return budget.Charge(r.ctx, more)
}

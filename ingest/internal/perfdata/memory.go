package perfdata

import (
	"context"

	"github.com/fleetprof/fleetprof/ingest/internal/perfevent"
	"github.com/fleetprof/fleetprof/internal/budget"
)

const (
	// chargeStep is how far ahead of its use memory is charged.
	chargeStep = 4 << 20
	// maxAssemblyBytes is about what the batches in hand and the mapped pages of a file take.
	maxAssemblyBytes = 16 << 20
)

// memoryUse charges an upload for what reading its capture holds, as that grows.
type memoryUse struct {
	read, described, charged int64
}

func (m *memoryUse) note(ctx context.Context, record perfevent.Record, queue *perfevent.Queue) error {
	m.read += int64(len(record))
	switch record.Type() {
	case perfevent.RecordMmap, perfevent.RecordMmap2, perfevent.RecordComm, recordAttr, recordBuildID: // What these say is kept.
		m.described += 2 * int64(len(record))
	}
	needed := min(m.read, maxAssemblyBytes) + m.described + queue.Bytes()
	if needed <= m.charged {
		return nil
	}
	more := needed - m.charged + chargeStep
	m.charged += more
	return budget.Charge(ctx, more)
}

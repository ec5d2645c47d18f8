package assemble

import (
	"encoding/binary"

	"github.com/fleetprof/fleetprof/ingest/internal/perfevent"
	"github.com/fleetprof/fleetprof/schemas/batch"
)

// Operation is one instruction that hardware such as Arm SPE has sampled. It has no stack.
type Operation struct {
	PID, TID uint32
	PC       uint64
	Kernel   bool
	// Target is the instruction after a branch, or 0 for any other operation.
	Target   uint64
	NotTaken bool
}

// AddOperation adds an operation as a sample of event.
func (a *Assembler) AddOperation(event *perfevent.Event, o Operation, time uint64) error {
	a.sample = perfevent.Sample{Mode: perfevent.ModeUser, IP: o.PC, PID: o.PID, TID: o.TID}
	if o.Kernel {
		a.sample.Mode = perfevent.ModeKernel
	}
	if o.Target != 0 && !o.NotTaken { // As a branch stack of one, which the workers of every release count.
		a.sample.Branches = a.operationBranch[:]
		binary.LittleEndian.PutUint64(a.operationBranch[0:], o.PC)
		binary.LittleEndian.PutUint64(a.operationBranch[8:], o.Target)
	}
	if err := a.addRow(event, event, nil, time, event.Period); err != nil || !o.NotTaken {
		return err
	}
	c := a.pending.columns
	c.EdgeCounts = append(padded(c.EdgeCounts, a.pending.len()-1), 1)
	for _, word := range []uint64{uint64(batch.EdgeKind_EDGE_KIND_NOT_TAKEN), o.PC, o.Target, 1} {
		c.Edges = a.pending.appendAddress(c.Edges, word)
	}
	return nil
}

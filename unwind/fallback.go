package unwind

import (
	"github.com/fleetprof/fleetprof/schemas/batch"
	"github.com/fleetprof/fleetprof/unwind/internal/rule"
)

// lacking names what is missing when there is no rule in a mapping.
func lacking(space *Space, index int32) Stop {
	if index < 0 {
		return BadFrame
	}
	m := &space.Mappings[index]
	if m.Origin == batch.Origin_ORIGIN_ANONYMOUS || m.Table != nil && m.Table.binary != nil && m.Table.abi.Arch == space.Arch {
		return NoRule
	}
	return BinaryMissing
}

func withoutFile(batch.Arch, *Mapping, bool) site { return site{} }

func (w *Walker) withoutRule(space *Space, here *located, _ bool) (*rule.Rule, Stop) {
	return nil, lacking(space, here.Mapping)
}

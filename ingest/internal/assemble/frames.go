package assemble

import (
	"github.com/fleetprof/fleetprof/ingest/internal/perfevent"
	"github.com/fleetprof/fleetprof/schemas/batch"
)

// frames is a sample's call chain, in its two parts.
type frames struct {
	kernel, user []uint64
	leafOnly     bool
}

// split fills f from a sample, and from the user frames that came after it, if any.
func (f *frames) split(event *perfevent.Event, s *perfevent.Sample, deferred perfevent.Words) {
	f.kernel, f.user = f.kernel[:0], f.user[:0]
	inKernel := s.Mode == perfevent.ModeKernel || s.Mode == perfevent.ModeUnknown && s.IP >= 1<<63
	unwinds := len(s.Registers) > 0 && event.SampleType&perfevent.SampleStackUser != 0
	f.leafOnly = event.SampleType&perfevent.SampleCallchain == 0 && !unwinds && !event.BranchesAreCalls()
	if s.Mode > perfevent.ModeUser {
		f.user, f.leafOnly = append(f.user, s.IP), true
		return
	}
	f.read(s.Chain, inKernel)
	f.read(deferred, false)

	// A precise event's address is more exact than the chain's first, which is where the interrupt came.
	switch {
	case event.SampleType&perfevent.SampleIP == 0:
	case inKernel:
		f.kernel = withLeaf(f.kernel, s.IP)
	case len(f.user) > 0 || !unwinds:
		f.kernel, f.user = f.kernel[:0], withLeaf(f.user, s.IP)
	}
	if event.BranchesAreCalls() && len(f.user) > 0 && s.Branches.Len() > 0 {
		f.user = f.user[:1]
		for i := 0; i < s.Branches.Len(); i += 3 {
			// The entry is the call itself. One byte on, it reads as a return address.
			if call := s.Branches.At(i); call != 0 {
				f.user = append(f.user, call+1)
			}
		}
	}
	f.kernel, f.user = f.kernel[:min(len(f.kernel), batch.MaxDepth)], f.user[:min(len(f.user), batch.MaxDepth)]
}

func (f *frames) read(chain perfevent.Words, inKernel bool) {
	part := &f.user
	if inKernel {
		part = &f.kernel
	}
	for i := range chain.Len() {
		switch address := chain.At(i); {
		case address == perfevent.ContextKernel:
			part = &f.kernel
		case address == perfevent.ContextUser:
			part = &f.user
		case address >= perfevent.ContextLeast:
			part = nil
		case part != nil:
			*part = append(*part, address)
		}
	}
}

func withLeaf(chain []uint64, leaf uint64) []uint64 {
	if len(chain) == 0 {
		return append(chain, leaf)
	}
	chain[0] = leaf
	return chain
}

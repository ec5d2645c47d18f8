package stages

import (
	"github.com/fleetprof/fleetprof/aggregate"
	"github.com/fleetprof/fleetprof/internal/autofdo/kernel"
	"github.com/fleetprof/fleetprof/schemas/batch"
	"github.com/fleetprof/fleetprof/unwind"
)

// appendKernelRows adds the samples and calls of the kernel's frames, for the series that want them.
// The tally derives those of user code from its stacks, which do not say where the kernel's offsets count from.
func (ws *workspace) appendKernelRows(rows []aggregate.CodeRow) []aggregate.CodeRow {
	for i := range ws.stacks.Values {
		stack := &ws.stacks.Values[i]
		series := ws.series[stack.series]
		if !ws.wantsKernel[stack.series] || series.Kind != batch.Kind_KIND_SAMPLED {
			continue
		}
		var callee *openBinary
		var calleeOffset uint64
		for depth, frame := range ws.frames[stack.start:stack.end] {
			binary, offset := ws.kernelFrame(stack.space, frame)
			if binary != nil && (depth == 0 || binary == callee) {
				row := aggregate.CodeRow{
					FirstSeen: stack.time, Series: series, Binary: binary.codePath(), BuildID: binary.BuildId, Kind: aggregate.CodeSample,
					Address: offset, FileOffset: true, Samples: stack.Samples, Value: stack.Value,
				}
				if depth > 0 {
					row.Kind, row.Target = aggregate.CodeCall, calleeOffset
				}
				rows = append(rows, row)
			}
			callee, calleeOffset = binary, offset
		}
	}
	return rows
}

// kernelFrame returns a nil binary for a frame that is not in a kernel or module with a build ID.
func (ws *workspace) kernelFrame(space uint32, frame unwind.Frame) (binary *openBinary, offset uint64) {
	switch {
	case frame.Mapping == unwind.GivenLocation:
		if given := ws.batch.Locations[frame.Address]; given.Binary != nil && !given.ElfAddress {
			binary, offset = &ws.binaries[*given.Binary], given.Address
		}
	case frame.Mapping >= 0:
		mapping := ws.batch.Spaces[space].Mappings[frame.Mapping]
		binary, offset = &ws.binaries[mapping.Binary], frame.Address-mapping.Start+mapping.Offset
	}
	if binary == nil || binary.Origin != batch.Origin_ORIGIN_KERNEL || binary.BuildId == "" {
		return nil, 0
	}
	return binary, offset
}

// codePath returns the binary's name in the code table.
func (b *openBinary) codePath() string {
	if b.Origin != batch.Origin_ORIGIN_KERNEL {
		return b.Path
	}
	if b.kernelPath == "" {
		b.kernelPath = kernel.Binary(b.Path, b.Anchor)
	}
	return b.kernelPath
}

// Package naming owns the step from an address to a named location. Workers
// and the repair of archived rows share it, so both give a frame the same name.
package naming

import (
	"cmp"

	"github.com/fleetprof/fleetprof/aggregate"
	"github.com/fleetprof/fleetprof/symbolize"
)

// Style says how frames are named. The zero value is what the archive holds.
type Style struct {
	// NoInline keeps only the physical function of each address.
	NoInline bool
	// NoDemangle keeps linkage names.
	NoDemangle bool
}

// Resolve gives a location its ELF address and the frames that a module knows for it.
// Frames that it already has stay if the module knows none.
func (s Style) Resolve(l *aggregate.Location, module *symbolize.Module) {
	if l.FileOffset {
		address, mapped := module.Address(symbolize.FileOffset(l.Address))
		if !mapped {
			return
		}
		l.Address, l.FileOffset = uint64(address), false
	}
	address := symbolize.Address(l.Address)
	symbol, start, hasSymbol := module.PhysicalName(address)
	if hasSymbol {
		l.FunctionStart = uint64(start)
		if s.NoInline && s.NoDemangle {
			l.Frames = []aggregate.Frame{{Function: symbol, SystemName: symbol}}
			return
		}
	}
	var buffer [8]symbolize.Frame
	if frames := module.Frames(buffer[:0], address); len(frames) > 0 {
		l.Frames = make([]aggregate.Frame, len(frames))
		for i, frame := range frames {
			l.Frames[i] = aggregate.Frame{
				Function: frame.Function, SystemName: frame.SystemName, File: frame.File, Line: frame.Line, StartLine: frame.StartLine,
			}
		}
		s.splitInjected(l)
	}
}

// Finish applies the style to a location's frames, in place, and completes it.
func (s Style) Finish(l aggregate.Location) *aggregate.Location {
	if s.NoInline && len(l.Frames) > 1 {
		l.Frames = l.Frames[len(l.Frames)-1:]
	}
	frames := l.Frames[:0]
	for _, frame := range l.Frames {
		frame.SystemName = cmp.Or(frame.SystemName, frame.Function)
		if s.NoDemangle {
			frame.Function = frame.SystemName
		} else if frame.Function == "" || frame.Function == frame.SystemName {
			frame.Function = symbolize.Demangle(frame.SystemName)
		}
		if frame.Function != "" {
			frames = append(frames, frame)
		}
	}
	l.Frames = frames
	return aggregate.NewLocation(l)
}

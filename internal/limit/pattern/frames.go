package pattern

import (
	"fmt"
	"strings"
)

// Frames is a pprof's drop_frames and keep_frames.
type Frames struct {
	drop, keep *Pattern
	dropped    map[string]bool
}

// CompileFrames reads the two patterns.
func (m *Meter) CompileFrames(drop, keep string) (_ *Frames, err error) {
	f := &Frames{dropped: map[string]bool{}}
	if f.drop, err = m.Compile(drop); err != nil {
		return nil, fmt.Errorf("drop_frames: %w", err)
	}
	if f.keep, err = m.Compile(keep); err != nil {
		return nil, fmt.Errorf("keep_frames: %w", err)
	}
	return f, nil
}

// Drops reports whether the frames of a function are to be dropped.
func (f *Frames) Drops(function string) (bool, error) {
	if dropped, known := f.dropped[function]; known {
		return dropped, nil
	}
	// Remembering a name is a cost too, with many patterns and many names.
	const stepsPerName = 128
	f.drop.meter.Allow(-stepsPerName - int64(len(function)))
	name := withoutParameters(strings.TrimPrefix(function, "."))
	dropped, err := f.drop.Match(name)
	if err != nil {
		return false, fmt.Errorf("drop_frames: %w", err)
	}
	if dropped {
		kept, err := f.keep.Match(name)
		if err != nil {
			return false, fmt.Errorf("keep_frames: %w", err)
		}
		dropped = !kept
	}
	f.dropped[function] = dropped
	return dropped, nil
}

// withoutParameters cuts a C++ name at its parameter list, since the patterns are written without one.
func withoutParameters(name string) string {
	for i := range len(name) {
		isOperator := strings.HasSuffix(name[:i], "operator") && strings.HasPrefix(name[i:], "()")
		if name[i] == '(' && !isOperator && !strings.HasPrefix(name[i:], "(anonymous namespace)") {
			return name[:i]
		}
	}
	return name
}

package naming

import (
	"fmt"
	"regexp"
	"slices"
	"strings"

	"github.com/fleetprof/fleetprof/aggregate"
)

// Pruner applies a pprof's drop_frames and keep_frames. It is for one goroutine.
type Pruner struct {
	drop, keep *regexp.Regexp
	dropped    map[string]bool
}

// NewPruner compiles the two patterns. It returns nil if nothing is to be dropped.
func NewPruner(drop, keep string) (_ *Pruner, err error) {
	if drop == "" {
		return nil, nil
	}
	p := &Pruner{dropped: map[string]bool{}}
	if p.drop, err = regexp.Compile("^(?:" + drop + ")$"); err != nil {
		return nil, fmt.Errorf("drop_frames: %w", err)
	}
	if p.keep, err = regexp.Compile("^(?:" + keep + ")$"); err != nil {
		return nil, fmt.Errorf("keep_frames: %w", err)
	}
	return p, nil
}

// Prune cuts a stack at its outermost dropped frame, which goes along with all
// that it calls. Dropped frames at the very root stay, or nothing would be left.
// It may change the stack's slice. A nil Pruner drops nothing.
func (p *Pruner) Prune(stack []*aggregate.Location) []*aggregate.Location {
	if p == nil {
		return stack
	}
	keptOne := false
	for depth, location := range slices.Backward(stack) {
		for i, frame := range slices.Backward(location.Frames) {
			switch {
			case frame.SystemName == "" || !p.drops(frame.Function):
				keptOne = true
			case !keptOne:
			case i == len(location.Frames)-1:
				return stack[depth+1:]
			default:
				outer := *location
				outer.Frames = location.Frames[i+1:]
				stack[depth] = aggregate.NewLocation(outer)
				return stack[depth:]
			}
		}
	}
	return stack
}

func (p *Pruner) drops(function string) bool {
	dropped, known := p.dropped[function]
	if !known {
		name := withoutParameters(strings.TrimPrefix(function, "."))
		dropped = p.drop.MatchString(name) && !p.keep.MatchString(name)
		p.dropped[function] = dropped
	}
	return dropped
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

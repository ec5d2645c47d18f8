package naming

import (
	"context"
	"errors"
	"slices"

	"github.com/fleetprof/fleetprof/aggregate"
	"github.com/fleetprof/fleetprof/internal/limit/pattern"
)

// Pruner applies a pprof's drop_frames and keep_frames. It is for one goroutine.
type Pruner struct {
	frames *pattern.Frames
	// own is set if the pruner shares its meter with no other.
	own *pattern.Meter
	// shortened holds each location that lost inlined frames.
	shortened map[shortening]*aggregate.Location
	err       error
}

type shortening struct {
	location *aggregate.Location
	dropped  int
}

// NewPruner returns a pruner for any number of archived rows, or nil if nothing is to be dropped.
// Patterns that are too costly drop nothing, so that the rows can be rewritten all the same.
func NewPruner(drop, keep string) (*Pruner, error) {
	meter := pattern.NewMeter(context.Background(), pattern.BatchSteps)
	p, err := NewMeteredPruner(meter, drop, keep)
	if errors.Is(err, pattern.ErrTooCostly) {
		return nil, nil
	} else if p != nil {
		p.own = meter
	}
	return p, err
}

// NewMeteredPruner returns a pruner that stops when the meter runs out, or nil if nothing is to be dropped.
func NewMeteredPruner(meter *pattern.Meter, drop, keep string) (*Pruner, error) {
	if drop == "" {
		return nil, nil
	}
	frames, err := meter.CompileFrames(drop, keep)
	if err != nil {
		return nil, err
	}
	return &Pruner{frames: frames, shortened: map[shortening]*aggregate.Location{}}, nil
}

// Err says why the pruner has stopped dropping frames, or is nil.
func (p *Pruner) Err() error {
	if p == nil {
		return nil
	}
	return p.err
}

// Prune cuts a stack at its outermost dropped frame, which goes along with all
// that it calls. Dropped frames at the very root stay, or nothing would be left.
// It may change the stack's slice. A nil Pruner drops nothing.
func (p *Pruner) Prune(stack []*aggregate.Location) []*aggregate.Location {
	if p == nil {
		return stack
	}
	if p.own != nil {
		const stepsPerLocation = 1 << 10
		p.own.Allow(stepsPerLocation * int64(len(stack)))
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
				stack[depth] = p.shorten(shortening{location, i + 1})
				return stack[depth:]
			}
		}
	}
	return stack
}

func (p *Pruner) shorten(s shortening) *aggregate.Location {
	if p.shortened[s] == nil {
		outer := *s.location
		outer.Frames = outer.Frames[s.dropped:]
		p.shortened[s] = aggregate.NewLocation(outer)
	}
	return p.shortened[s]
}

func (p *Pruner) drops(function string) (dropped bool) {
	if p.err == nil {
		dropped, p.err = p.frames.Drops(function)
	}
	return dropped
}

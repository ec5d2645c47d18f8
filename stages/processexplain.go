package stages

import (
	"context"

	"github.com/fleetprof/fleetprof/aggregate"
	"github.com/fleetprof/fleetprof/schemas/batch"
	"github.com/fleetprof/fleetprof/unwind"
)

// Explanation shows how one sample was unwound.
type Explanation struct {
	Ordinal uint64
	Series  *batch.Series
	// Steps is leaf first.
	Steps []Step
	// Reason is "complete", or why the walk stopped.
	Reason string
	// Advice says what to do about a stack that is not whole.
	Advice string
}

// Step is a frame, with the rule that led to its caller and the table that gave the rule.
type Step struct {
	*aggregate.Location
	Source, Rule string
}

// Explain unwinds each sample of a valid batch slowly, and hands it to visit until that returns false.
func (p *Processor) Explain(ctx context.Context, b *batch.Batch, visit func(Explanation) bool) error {
	return p.withWorkspace(ctx, b, func(ws *workspace) error {
		for i, sample := range b.All() {
			explanation := ws.explain(sample)
			if explanation.Ordinal = b.FirstOrdinal + uint64(i); !visit(explanation) {
				break
			}
		}
		return nil
	})
}

func (ws *workspace) explain(sample *batch.Sample) Explanation {
	ws.frames = ws.frames[:0]
	if hasRuntimeFrames(sample) {
		ws.walker.Offer(ws.batch.RuntimeSites, sample)
		defer ws.walker.Offer(nil, nil)
	}
	explanation := Explanation{Series: ws.batch.Series[sample.Series], Reason: ws.walk(sample)}
	stack := make([]*aggregate.Location, len(ws.frames))
	for i, frame := range ws.frames {
		stack[i] = ws.location(sample.Space, frame)
		step := Step{Location: stack[i], Source: "recorded chain"}
		if frame.Mapping == unwind.GivenLocation && hasRuntimeFrames(sample) {
			step.Source = "runtime"
		}
		explanation.Steps = append(explanation.Steps, step)
	}
	last := stopLocation(explanation.Reason, stack)
	explanation.Advice = ws.describeStop(explanation.Reason, ws.recordingOf(sample, explanation.Reason), explanation.Series, last).Advice()
	if len(sample.Locations) > 0 || len(sample.State) == 0 {
		return explanation
	}
	if space := ws.spaceOf(sample); ws.state.Decode(space.Arch, sample.State) == nil && hasOwnStack(sample, space.Arch, &ws.state) {
		if ws.joined == joinedByEarlierSamples {
			_ = ws.state.Extend(sample.EarlierWords) // The walk has just read them.
		}
		steps, _ := ws.walker.Explain(space, &ws.state)
		user := explanation.Steps[len(sample.KernelChain):]
		if ws.joined == joinedByFramePointers {
			steps = steps[:len(steps)-1] // The chain gave the caller of the last.
		}
		for i := range min(len(user), len(steps)) {
			if steps[i].Source != "" || steps[i].Mapping != unwind.GivenLocation {
				user[i].Source, user[i].Rule = steps[i].Source, steps[i].Rule
			}
		}
	}
	return explanation
}

package derive

import (
	"context"
	"fmt"
	"maps"
	"slices"

	"github.com/fleetprof/fleetprof/internal/autofdo/clones"
	"github.com/fleetprof/fleetprof/internal/machine/disasm"
	"github.com/fleetprof/fleetprof/sinks/afdo"
	"github.com/fleetprof/fleetprof/symbolize"
)

// outline is what a build or a profile shows of the source of its functions, over all their copies.
// The source itself is never at hand.
type outline struct {
	symbolSet
	bodies map[afdo.Symbol]body
	// whole has the functions of a build that were compiled on their own, and not as a clone or a part.
	whole map[afdo.Symbol]bool
	// fromCode says that it was read from a binary. A profile shows no branches, and only some calls.
	fromCode bool
}

// body holds the lines of a function that have code, by their offset.
type body map[int16]*sourceLine

type sourceLine struct {
	blocks   uint64   // a bit for each discriminator
	callees  []string // plain names, inlined or not
	branches bool
}

func (o *outline) line(symbol afdo.Symbol, at afdo.Location) *sourceLine {
	if o.bodies[symbol] == nil {
		if o.bodies == nil {
			o.bodies = map[afdo.Symbol]body{}
		}
		o.bodies[symbol] = body{}
		o.add(symbol)
	}
	line := o.bodies[symbol][int16(at.Line)]
	if line == nil {
		line = &sourceLine{}
		o.bodies[symbol][int16(at.Line)] = line
	}
	line.blocks |= 1 << min(at.Discriminator, 63)
	return line
}

// plainNames remembers [plainName], which is slow.
type plainNames map[string]string

func (names plainNames) of(name string) string {
	plain, known := names[name]
	if !known {
		plain = plainName(name)
		names[name] = plain
	}
	return plain
}

func (names plainNames) addCallee(line *sourceLine, callee string) {
	if name := names.of(callee); !slices.Contains(line.callees, name) {
		line.callees = append(line.callees, name)
	}
}

// eachInstance visits every copy of a function in a profile, callers first.
func eachInstance(profile *afdo.Profile, visit func(afdo.Symbol, *afdo.Instance)) {
	var walk func(afdo.Symbol, *afdo.Instance)
	walk = func(symbol afdo.Symbol, in *afdo.Instance) {
		visit(symbol, in)
		for site, nested := range in.Inlined {
			walk(site.Callee, nested)
		}
	}
	for symbol, function := range profile.Functions {
		walk(symbol, &function.Instance)
	}
}

// withoutZeros returns a copy of a profile with only what was counted. Zeros and empty
// instances are also written to steer a compiler, where the source may have nothing.
func withoutZeros(profile *afdo.Profile) *afdo.Profile {
	counted := &afdo.Profile{}
	counted.Merge(profile, 1)
	eachInstance(counted, func(_ afdo.Symbol, in *afdo.Instance) {
		maps.DeleteFunc(in.Positions, func(_ afdo.Location, p *afdo.Position) bool { return p.Count == 0 && len(p.Targets) == 0 })
		maps.DeleteFunc(in.Inlined, func(_ afdo.Callsite, nested *afdo.Instance) bool { return nested.Total() == 0 })
	})
	return counted
}

func outlineOfProfile(profile *afdo.Profile) *outline {
	o, names := &outline{}, plainNames{}
	eachInstance(withoutZeros(profile), func(symbol afdo.Symbol, in *afdo.Instance) {
		for location := range in.Positions {
			o.line(symbol, location)
		}
		for site := range in.Inlined {
			names.addCallee(o.line(symbol, site.Location), site.Callee.Name)
		}
	})
	return o
}

// outlineOfBuild reads at least the functions that the profiles have records of.
func outlineOfBuild(ctx context.Context, symbolizer *symbolize.Symbolizer, build *Build, profiles ...*afdo.Profile) (*outline, error) {
	b, err := openBinary(ctx, symbolizer, build)
	if err != nil {
		return nil, err
	}
	defer b.Release()
	var wanted []afdo.Symbol
	var mentioned symbolSet
	seen := map[afdo.Symbol]bool{}
	for _, profile := range profiles {
		for symbol := range profile.Functions {
			wanted = append(wanted, symbol)
		}
		eachInstance(profile, func(symbol afdo.Symbol, _ *afdo.Instance) {
			if !seen[symbol] {
				seen[symbol] = true
				mentioned.add(symbol)
			}
		})
	}
	var likely, rest []*function
	for _, f := range b.allFunctions() {
		if len(mentioned.candidates(f.symbol)) > 0 {
			likely = append(likely, f)
		} else {
			rest = append(rest, f)
		}
	}
	o := &outline{fromCode: true, whole: map[afdo.Symbol]bool{}}
	if err := b.addToOutline(ctx, o, likely); err != nil {
		return nil, err
	}
	// This build may have inlined a function anywhere.
	if slices.ContainsFunc(wanted, func(symbol afdo.Symbol) bool { return len(o.candidates(symbol)) == 0 }) {
		err = b.addToOutline(ctx, o, rest)
	}
	return o, err
}

func (b *binary) addToOutline(ctx context.Context, o *outline, functions []*function) error {
	names := plainNames{}
	var frames, previous []symbolize.Frame
	for _, f := range functions {
		if err := ctx.Err(); err != nil {
			return Unavailable{err}
		}
		code, err := b.program.Function(f.entry, f.pieces)
		if err != nil {
			return fmt.Errorf("reading the code at %#x: %w", f.entry, err)
		}
		family := b.familyOf(b.Compiler(symbolize.Address(f.entry)))
		if name, _, _ := b.PhysicalName(symbolize.Address(f.entry)); name == clones.SourceName(name) {
			o.whole[f.symbol] = true
		}
		var line *sourceLine
		previous = previous[:0]
		for _, in := range code.Instructions {
			if frames = b.Frames(frames[:0], symbolize.Address(in.Address)); !slices.Equal(frames, previous) {
				line, previous = b.addFrames(o, names, f.symbol, frames, family), append(previous[:0], frames...)
			}
			if line == nil {
				continue
			}
			line.branches = line.branches || in.Conditional || in.Kind == disasm.IndirectJump
			if in.Kind == disasm.Call || in.Kind == disasm.Jump {
				if _, inside := code.Find(in.Target); !inside {
					if callee, _, named := b.PhysicalName(symbolize.Address(in.Target)); named {
						names.addCallee(line, callee)
					}
				}
			}
		}
	}
	return nil
}

// addFrames adds the lines of one address, and returns the innermost.
func (b *binary) addFrames(o *outline, names plainNames, symbol afdo.Symbol, frames []symbolize.Frame, family family) (line *sourceLine) {
	for i, frame := range slices.Backward(frames) {
		if frame.Line == 0 || frame.StartLine == 0 {
			return nil
		}
		if i > 0 && isReinlinedPart(frame, frames[i-1]) {
			continue
		}
		line = o.line(symbol, afdo.Location{Line: uint16(frame.Line - frame.StartLine), Discriminator: family.decode(frame.Discriminator).base})
		if i > 0 {
			symbol = b.symbol(frames[i-1])
			names.addCallee(line, symbol.Name)
		}
	}
	return line
}

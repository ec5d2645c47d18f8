// Package pattern owns matching the regular expressions that inputs bring, at a bounded cost.
//
// Package regexp takes up to the size of the pattern times that of the text, cannot be interrupted, and
// does not tell what a match cost. So this runs the program that regexp/syntax compiles, and counts the steps.
package pattern

import (
	"context"
	"errors"
	"fmt"
	"regexp"
	"regexp/syntax"
	"strings"
	"unicode/utf8"
)

// ErrTooCostly means that a pattern is too large, or takes too many steps.
var ErrTooCostly = errors.New("the pattern is too costly; simplify it or leave it out")

const (
	// BatchSteps is what the patterns of one batch may take: about a second.
	BatchSteps = 1 << 27
	// The pattern with which pprof drops allocators has about a thousand bytes, and as many instructions.
	maxBytes        = 32 << 10
	maxInstructions = 1 << 16
	// What compiling costs at worst, in steps. To ignore case, the parser visits every letter of a class.
	stepsPerByte        = 512
	stepsPerInstruction = 64
	stepsPerFoldedClass = 1 << 19
)

var ignoresCase = regexp.MustCompile(`\(\?[a-zA-Z]*i`)

// Meter holds the steps that some patterns have left. It and they are for one goroutine.
type Meter struct {
	ctx  context.Context
	left int64
}

// NewMeter returns a meter that runs out after so many steps, or when ctx ends.
func NewMeter(ctx context.Context, steps int64) *Meter { return &Meter{ctx, steps} }

// Allow adds steps.
func (m *Meter) Allow(steps int64) { m.left += steps }

func (m *Meter) spend(steps int64) error {
	if m.left -= steps; m.left < 0 {
		return ErrTooCostly
	}
	return m.ctx.Err()
}

// Pattern matches whole texts.
type Pattern struct {
	meter   *Meter
	program *syntax.Prog
	// reached holds, for each instruction, the last position at which it was reached. Positions run on from text to text.
	reached          []uint64
	position         uint64
	pending, reading []uint32
}

// Compile reads a pattern in the syntax of package regexp.
func (m *Meter) Compile(text string) (*Pattern, error) {
	if len(text) > maxBytes {
		return nil, fmt.Errorf("it has %d bytes, limit %d: %w", len(text), maxBytes, ErrTooCostly)
	}
	cost := stepsPerByte * int64(len(text))
	if ignoresCase.MatchString(text) {
		cost += stepsPerFoldedClass * int64(strings.Count(text, "-")+strings.Count(strings.ToLower(text), `\p`))
	}
	if err := m.spend(cost); err != nil {
		return nil, err
	}
	tree, err := syntax.Parse(text, syntax.Perl)
	if err != nil {
		return nil, fmt.Errorf("%.200s", err.Error())
	}
	size := instructions(tree)
	if size > maxInstructions {
		return nil, fmt.Errorf("it expands to %d instructions, limit %d: %w", size, maxInstructions, ErrTooCostly)
	}
	if err := m.spend(stepsPerInstruction * size); err != nil {
		return nil, err
	}
	program, err := syntax.Compile(tree.Simplify())
	if err != nil {
		return nil, err
	}
	return &Pattern{meter: m, program: program, reached: make([]uint64, len(program.Inst))}, nil
}

// instructions estimates the size of a program. The parser has bounded the product of nested repeats.
func instructions(tree *syntax.Regexp) int64 {
	size := int64(1)
	if tree.Op == syntax.OpLiteral {
		size = int64(len(tree.Rune))
	}
	for _, part := range tree.Sub {
		size += instructions(part)
	}
	if tree.Op == syntax.OpRepeat {
		size *= int64(max(tree.Min, tree.Max, 1))
	}
	return size
}

// Match reports whether the whole of text matches.
func (p *Pattern) Match(text string) (bool, error) {
	p.pending = append(p.pending[:0], uint32(p.program.Start))
	for previous := rune(-1); len(p.pending) > 0; {
		next, width := utf8.DecodeRuneInString(text)
		if width == 0 {
			next = -1
		}
		matched, steps := p.follow(previous, next)
		if err := p.meter.spend(steps); err != nil || width == 0 {
			return matched && err == nil, err
		}
		for _, at := range p.reading {
			if instruction := &p.program.Inst[at]; instruction.MatchRune(next) {
				p.pending = append(p.pending, instruction.Out)
			}
		}
		previous, text = next, text[width:]
	}
	return false, nil
}

// follow takes the pending instructions on to those that read a character, and says whether one reached the end.
func (p *Pattern) follow(previous, next rune) (matched bool, steps int64) {
	p.position++
	for p.reading = p.reading[:0]; len(p.pending) > 0; steps++ {
		at := p.pending[len(p.pending)-1]
		if p.pending = p.pending[:len(p.pending)-1]; p.reached[at] == p.position {
			continue
		}
		p.reached[at] = p.position
		switch instruction := &p.program.Inst[at]; instruction.Op {
		case syntax.InstFail:
		case syntax.InstMatch:
			matched = true
		case syntax.InstAlt, syntax.InstAltMatch:
			p.pending = append(p.pending, instruction.Out, instruction.Arg)
		case syntax.InstCapture, syntax.InstNop:
			p.pending = append(p.pending, instruction.Out)
		case syntax.InstEmptyWidth:
			if instruction.MatchEmptyWidth(previous, next) {
				p.pending = append(p.pending, instruction.Out)
			}
		default:
			p.reading = append(p.reading, at)
		}
	}
	return matched, steps
}

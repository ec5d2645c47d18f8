package unwind

import (
	"bytes"
	"fmt"
	"slices"

	"github.com/fleetprof/fleetprof/internal/elfimage"
	"github.com/fleetprof/fleetprof/internal/elfimage/gotable"
	"github.com/fleetprof/fleetprof/internal/machine"
	"github.com/fleetprof/fleetprof/unwind/internal/code"
	"github.com/fleetprof/fleetprof/unwind/internal/rule"
)

var (
	goRoot = &rule.Rule{Kind: rule.Root, Source: rule.GoTable}
	// goCallerLost ends a walk where the runtime has left the caller's stack, and kept no pointer to it that a sample holds.
	goCallerLost = (&rule.Rule{Source: rule.GoTable, CFA: rule.In(rule.Lost), Return: rule.In(rule.Lost)}).Finish()
)

func (t *Table) openGoTable() {
	err := elfimage.Guard(func() error {
		table, err := gotable.Open(t.binary)
		if table != nil && !table.IsOld() {
			t.goTable, t.isGo = table, true
		}
		return err
	})
	if err != nil {
		t.report(fmt.Errorf(".gopclntab: %w", err))
	}
}

// mayBeGo reports whether code for which [Table.compileGo] has no site may be Go all the same, and not cgo's C.
func (t *Table) mayBeGo() bool { return t.isGo && t.goTable == nil }

// compileGo works out the site of a point in a Go function.
func (t *Table) compileGo(at code.Point) (site, bool) {
	if t.isGo && !at.Exact && t.code.EndsGoroutine(at.Address) {
		return site{rule: threadStart, trampoline: true}, true
	}
	if t.goTable == nil {
		return site{}, false
	}
	address := at.Address
	if !at.Exact {
		address--
	}
	frame, ok := t.goTable.FrameAt(address)
	if !ok {
		return site{}, false
	}
	found := site{rule: t.goRule(frame, at), inGoPrologue: t.goPrologue(at)}
	found.returnOnlyInLR = t.abi == &machine.ARM64 && at.Exact && (found.rule.Return == rule.In(t.abi.LR) || found.inGoPrologue)
	return found, true
}

func (t *Table) goRule(frame gotable.Frame, at code.Point) *rule.Rule {
	switch {
	case frame.Outermost && frame.Function != "runtime.sigtramp": // That returns to the kernel's signal frame.
		return goRoot
	case frame.Entry == t.binary.Entry:
		return goRoot
	case frame.Function == "runtime.mcall" && !at.Exact && frame.SwitchesStack:
		// It starts the system stack afresh for the scheduler, which works for no goroutine.
		return goRoot
	case frame.SwitchesStack && at.Address != frame.Entry && !t.goPrologue(at):
		return t.goSwitchRule(frame, at)
	case frame.Bytes < 0, frame.Bytes == 0 && !at.Exact && t.abi.LR != rule.Lost && frame.MostBytes == 0:
		return goCallerLost
	default:
		return t.goFrameRule(frame)
	}
}

// goLinks lists the starts of the instructions that link a frame record.
var goLinks = map[*machine.Arch][]string{
	&machine.AMD64: {
		"\x48\x89\xe5",                         // mov %rsp, %rbp
		"\x48\x89\x6c\x24", "\x48\x89\xac\x24", // mov %rbp, n(%rsp), up to Go 1.20
		"\x48\x8d\x6c\x24", "\x48\x8d\xac\x24", // lea n(%rsp), %rbp
	},
	&machine.ARM64: {
		"\xfd\x83\x1f\xf8", // stur x29, [sp, #-8]
		"\xfd\x23\x00\xd1", // sub x29, sp, #8
	},
}

// goPrologue reports whether a pc is at one of those instructions.
func (t *Table) goPrologue(at code.Point) bool {
	return at.Exact && slices.ContainsFunc(goLinks[t.abi], func(link string) bool { return bytes.HasPrefix(t.loaded(at.Address), []byte(link)) })
}

// goFrameRule makes the rule of an ordinary frame. On x86-64 the frame record is at its top.
// Elsewhere the return address is at its bottom, and arm64's saved frame pointer just below that.
func (t *Table) goFrameRule(frame gotable.Frame) *rule.Rule {
	abi := t.abi
	r := &rule.Rule{Source: rule.GoTable, CFA: rule.Place{Base: abi.SP, Offset: frame.Bytes}, Return: rule.In(abi.LR)}
	switch {
	case abi == &machine.AMD64:
		r.CFA.Offset, r.Return = frame.Bytes+8, rule.At(rule.CFA, -8)
		if frame.Bytes > 0 {
			r.Saved = []rule.Saved{{Register: abi.FP, Place: rule.At(rule.CFA, -16)}}
		}
	case frame.Bytes > 0:
		r.Return, r.Saved = rule.At(abi.SP, 0), []rule.Saved{{Register: abi.FP, Place: rule.In(rule.Lost)}}
	}
	// A signal handler fakes the calls of these two at any instruction, and first pushes lr where there is one.
	if r.Signal = frame.Function == "runtime.asyncPreempt" || frame.Function == "runtime.sigpanic"; r.Signal && abi.LR != rule.Lost {
		r.Saved = append(r.Saved, rule.Saved{Register: abi.LR, Place: rule.At(abi.SP, frame.Bytes)})
		if r.CFA.Offset += abi.WordBytes; abi == &machine.ARM64 {
			r.CFA.Offset += abi.WordBytes
		}
	}
	return r.Finish()
}

// goSwitchRule makes the rule of a function that may be on another stack than its frame. Only the frame pointer leads back.
func (t *Table) goSwitchRule(frame gotable.Frame, at code.Point) *rule.Rule {
	abi := t.abi
	switch {
	case abi == &machine.ARM, frame.Function == "runtime.mcall", frame.Function == "runtime.morestack":
		return goCallerLost
	case abi == &machine.ARM64 && frame.Function == "runtime.asmcgocall": // It loads the system stack's frame pointer.
		return goCallerLost
	case frame.Bytes == 0 && frame.MostBytes > 0 && at.Exact: // The frame is yet to be made, or gone.
		return t.goFrameRule(frame)
	case frame.Bytes <= 0:
		return goCallerLost
	}
	r := &rule.Rule{
		Source: rule.GoTable, Guessed: true, CFA: rule.Place{Base: abi.FP, Offset: 16},
		Return: rule.At(abi.FP, 8), Saved: []rule.Saved{{Register: abi.FP, Place: rule.At(abi.FP, 0)}},
	}
	if abi == &machine.ARM64 {
		r.CFA.Offset = 8 + frame.Bytes
	}
	return r.Finish()
}

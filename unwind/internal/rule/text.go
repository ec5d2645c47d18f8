package rule

import (
	"fmt"
	"strings"

	"github.com/fleetprof/fleetprof/internal/machine"
	"github.com/fleetprof/fleetprof/schemas/batch"
)

// Source names where a rule came from.
type Source uint8

// The sources of rules.
const (
	EHFrame Source = iota
	DebugFrame
	Exidx
	CompactTable
	CodeAhead
	CodeBehind
	Trampoline
	ThreadStart
	FramePointer
	LinkRegister
	GoTable
	JITTrampoline
	SoleCaller
	Runtime
)

func (s Source) String() string {
	return [...]string{
		EHFrame:       ".eh_frame",
		DebugFrame:    ".debug_frame",
		Exidx:         ".ARM.exidx",
		CompactTable:  "compact table",
		CodeAhead:     "code ahead",
		CodeBehind:    "code behind",
		Trampoline:    "signal trampoline",
		ThreadStart:   "thread start",
		FramePointer:  "frame pointer",
		LinkRegister:  "link register",
		GoTable:       ".gopclntab",
		JITTrampoline: "JIT trampoline",
		SoleCaller:    "sole caller",
		Runtime:       "runtime",
	}[s]
}

// Text writes the rule as equations, such as "cfa=sp+8 pc=[cfa-4] r4=[cfa-8]".
func (r *Rule) Text(arch batch.Arch) string {
	if r.Kind == Root {
		return "outermost frame"
	}
	parts := []string{"cfa=" + r.CFA.text(arch), "pc=" + r.Return.text(arch)}
	for _, saved := range r.Saved {
		parts = append(parts, registerName(arch, saved.Register)+"="+saved.text(arch))
	}
	if r.Signal {
		parts = append(parts, "(signal frame)")
	}
	return strings.Join(parts, " ")
}

func (p Place) text(arch batch.Arch) string {
	var text string
	switch p.Base {
	case Lost:
		return "lost"
	case CFA:
		text = "cfa"
	case Expression:
		text = fmt.Sprintf("expression(%x)", p.Code)
	default:
		text = registerName(arch, p.Base)
	}
	if text += signed(p.Offset); p.Load {
		return "[" + text + "]" + signed(p.After)
	}
	return text
}

func signed(n int32) string {
	if n == 0 {
		return ""
	}
	return fmt.Sprintf("%+d", n)
}

func registerName(id batch.Arch, n uint8) string {
	switch arch := machine.Of(id); {
	case arch == nil:
		return fmt.Sprintf("r%d", n)
	case int(n) < len(arch.RegisterNames):
		return arch.RegisterNames[n]
	case n == arch.SP:
		return "sp"
	case n == arch.PC:
		return "pc"
	case n == arch.LR:
		return "lr"
	default:
		return fmt.Sprintf("%s%d", arch.RegisterPrefix, n)
	}
}

// Package annotate owns the listing of one function: its samples by source line and by instruction.
package annotate

import (
	"fmt"
	"strconv"

	"github.com/fleetprof/fleetprof/aggregate"
	"github.com/fleetprof/fleetprof/cmd/internal/query"
	"github.com/fleetprof/fleetprof/internal/limit/saturate"
)

// Annotation is the answer, as JSON has it.
type Annotation struct {
	Function string `json:"function"`
	// Event counts the samples of the whole selection, and Total is their value.
	Event query.Event `json:"event"`
	Total int64       `json:"total"`
	// Listings has one entry for each build, and for each function of that name in it, heaviest first.
	Listings []*Listing `json:"listings"`
	// Others are those past the limit. They have no files or copies.
	Others []*Listing `json:"others"`
	Notes  []string   `json:"notes"`
}

// Cost is what was sampled at a place, and with all that it called. A stack counts once, however often it recurses.
type Cost struct {
	Self         int64 `json:"self"`
	Total        int64 `json:"total"`
	SelfSamples  int64 `json:"self_samples"`
	TotalSamples int64 `json:"total_samples"`

	// lastStack numbers the stack that Total took last, from 1.
	lastStack int
}

// add takes one frame of a stack. The frames of a stack come together, innermost first.
func (c *Cost) add(stack int, counts aggregate.Counts, self bool) {
	if c.lastStack == stack+1 {
		return
	}
	c.lastStack, c.Total, c.TotalSamples = stack+1, saturate.Add(c.Total, counts.Value), saturate.Add(c.TotalSamples, counts.Samples)
	if self {
		c.Self, c.SelfSamples = saturate.Add(c.Self, counts.Value), saturate.Add(c.SelfSamples, counts.Samples)
	}
}

func (c *Cost) sampled() bool { return c.Total != 0 || c.TotalSamples != 0 }

// Listing is one function of one build. Its Self is that of the top table, without code that was inlined into it.
type Listing struct {
	Binary     string `json:"binary"`
	BuildID    string `json:"build_id"`
	Arch       string `json:"arch"`
	SystemName string `json:"system_name"`
	File       string `json:"file"`
	StartLine  int    `json:"start_line"`
	// EndLine is the last of File that has code, or 0 if that is not known.
	EndLine int `json:"end_line"`
	Cost
	Files  []*File `json:"files"`
	Copies []*Copy `json:"copies"`
	// Notes say what is lacking, and how to add it.
	Notes []string `json:"notes"`
}

// File is the lines of a function that lie in one source file.
type File struct {
	// Path is as the compiler or runtime recorded it.
	Path string `json:"path"`
	// Origin is where the text came from, or empty if there is none. Note then says why.
	Origin string `json:"origin"`
	Note   string `json:"note"`
	Lines  []Line `json:"lines"`
}

// Line is a line of source. Number 0 holds the samples that have no line.
type Line struct {
	Number int    `json:"line"`
	Text   string `json:"text"`
	Cost
}

// Copy is the machine code of a function in one place. Its Self includes the code that was inlined into it.
type Copy struct {
	// Symbol and Start are those of the function that holds the code, which is another if Inlined is set.
	Symbol  string  `json:"symbol"`
	Start   Address `json:"start"`
	Inlined bool    `json:"inlined"`
	Cost
	Instructions []Instruction `json:"instructions"`
}

// Instruction is one machine instruction, or a piece of data among them.
type Instruction struct {
	Address Address `json:"address"`
	Size    int     `json:"size"`
	Text    string  `json:"text"`
	// File and Line are in the annotated function. For code that was inlined into it they are the call, and Callee is the innermost function.
	File   string `json:"file"`
	Line   int    `json:"line"`
	Callee string `json:"callee"`
	Cost
}

// Address is an ELF address. JSON has it as hexadecimal text, since its numbers lose the low bits.
type Address uint64

// MarshalText implements encoding.TextMarshaler.
func (a Address) MarshalText() ([]byte, error) { return fmt.Appendf(nil, "%#x", uint64(a)), nil }

// UnmarshalText implements encoding.TextUnmarshaler.
func (a *Address) UnmarshalText(text []byte) error {
	number, err := strconv.ParseUint(string(text), 0, 64)
	*a = Address(number)
	return err
}

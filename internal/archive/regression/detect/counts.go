// Package detect finds the functions whose cost stepped up, in the counts of one service. It does no I/O.
// docs/regressions.md explains the method.
package detect

import "time"

// Counts holds one service's samples by time, host, label value and stack.
type Counts struct {
	// Bin b begins at Start + b*Width.
	Start time.Time
	Width time.Duration
	// Values are those of the release, or of the label to compare, oldest first.
	Values    []Value
	Sources   int
	Functions []string
	Cells     []Cell
	Stacks    []Stack
}

// Value is one value of a label, and when it was first seen.
type Value struct {
	Name  string
	First time.Time
}

// Cell is what one source, a host or a pool of them, did in one bin under one value.
type Cell struct {
	Bin, Source, Value int
	// Samples says how precise the cell's shares are. Weight is the total of its entries.
	Samples, Weight float64
}

// Stack is a list of functions, root first, and its weight in each cell that has it.
type Stack struct {
	Frames  []int32
	Entries []Entry
}

// Entry is a stack's weight in a cell. A cell may come more than once.
type Entry struct {
	Cell   int32
	Weight float32
}

// Step is a function whose cost rose. Shares are fractions of the service's total.
type Step struct {
	Function string
	At       time.Time
	// Sudden is set if no label dates the step, so that At is only as fine as the bins.
	Sudden                       bool
	Before, After, StandardError float64
	// Value is the one that the step came with or happened under. Base is the one before it, if the step came with Value.
	Value, Base string
	// Sources are those that show the step.
	Sources []int
}

package rig

import (
	"fmt"
	"math"
	"strconv"
)

// Absent stands in a row of figures for one that was not measured.
var Absent = math.NaN()

// Heading begins a table of figures beside the first release's.
func Heading(title string) {
	fmt.Printf("\n%-62s %14s %14s %12s\n", title, "first release", "ours", "ours / first")
}

// Compare prints a row of that table.
func Compare(name string, first, ours float64) {
	fmt.Printf("  %-60s %14s %14s %12s\n", name, figure(first), figure(ours), figure(ours/first))
}

// AtMost prints a figure against its target.
func AtMost(name string, got, limit float64) {
	verdict := "met"
	if math.IsNaN(got) || got > limit {
		verdict = "MISSED"
	}
	fmt.Printf("  %-60s %14s   at most %-6s %s\n", name, figure(got), figure(limit), verdict)
}

// figure keeps three digits, or a large number's whole part.
func figure(value float64) string {
	switch {
	case math.IsNaN(value) || math.IsInf(value, 0):
		return "-"
	case value >= 100:
		return strconv.FormatFloat(value, 'f', 0, 64)
	default:
		return strconv.FormatFloat(value, 'g', 3, 64)
	}
}

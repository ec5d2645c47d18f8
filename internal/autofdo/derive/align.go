package derive

import (
	"cmp"
	"maps"
	"math"
	"slices"
)

// An edit moves whole runs of lines by one distance. So two bodies are aligned by giving each old line a shift,
// with points for lines that look alike and a price for each change of shift. The price is high enough
// that lines which optimization lost or brought back move nothing.
const (
	pointsLine       = 1
	pointsNoLine     = -1
	pointsCallee     = 4
	pointsNoCallee   = -1
	pointsCalleeDiff = -4
	pointsBlocks     = 0.75
	pointsBranch     = 0.5
	pointsNewShift   = -3.25

	// maxShift is the most lines that edits may add to a function or remove from it, and maxShifts the most edits.
	maxShift  = 500
	maxShifts = 24
	// A function is another if less than these shares of its lines or of its calls are found again.
	minLinesFound = 0.5
	minCallsFound = 0.33
	// minPartLines is the least that must be seen of an inlined function to call it another.
	minPartLines = 6
)

// lineMap gives the new offset of each line that an edit has left.
type lineMap map[int16]int16

type aligner struct {
	old, new body
	lines    []int16 // of old, in order
	fromCode bool    // both
}

// align returns where the lines of one body are in another, or nil if the function was rewritten.
// A body that is not whole may lack any of its lines, as an inlined copy with constant arguments does.
func align(old, current body, fromCode, whole bool) lineMap {
	a := aligner{old, current, slices.Sorted(maps.Keys(old)), fromCode}
	moved := a.bestPath(a.likelyShifts())
	var linesFound, callsFound, callsChanged float64
	for line, to := range moved {
		switch before, after := old[line], current[to]; {
		case after == nil:
		case callOthers(before, after):
			callsChanged++
		default:
			linesFound++
			if len(before.callees) > 0 && len(after.callees) > 0 {
				callsFound++
			}
		}
	}
	lines, calls := float64(len(old)), callsFound+callsChanged
	if !whole {
		if lines = min(lines, float64(len(current))); lines < minPartLines {
			return moved
		}
	} else if fromCode {
		calls = max(old.calls(), current.calls())
	}
	if linesFound < minLinesFound*lines || calls > 1 && callsFound < minCallsFound*calls {
		return nil
	}
	return moved
}

func (b body) calls() (calls float64) {
	for _, line := range b {
		if len(line.callees) > 0 {
			calls++
		}
	}
	return calls
}

// callOthers reports whether both lines call, and no function in common.
func callOthers(a, b *sourceLine) bool {
	return len(a.callees) > 0 && len(b.callees) > 0 && !slices.ContainsFunc(a.callees, func(name string) bool { return slices.Contains(b.callees, name) })
}

// points says how much an old line looks like the new one at a distance.
func (a *aligner) points(line int16, shift int) float64 {
	before, after := a.old[line], a.new[line+int16(shift)]
	if after == nil {
		return pointsNoLine
	}
	points := float64(pointsLine)
	switch calledBefore, callsNow := len(before.callees) > 0, len(after.callees) > 0; {
	case callOthers(before, after):
		points += pointsCalleeDiff
	case calledBefore && callsNow:
		points += pointsCallee
	case calledBefore || callsNow && a.fromCode:
		points += pointsNoCallee
	}
	if before.blocks&after.blocks == 0 {
		points -= pointsBlocks
	} else if before.blocks == after.blocks && before.blocks != 1 {
		points += pointsBlocks
	}
	if a.fromCode && before.branches != after.branches {
		points -= pointsBranch
	} else if a.fromCode && before.branches {
		points += pointsBranch
	}
	return points
}

// likelyShifts returns 0, and the shifts under which some run of lines gains most on it.
func (a *aligner) likelyShifts() []int {
	unmoved, same := make([]float64, len(a.lines)), true
	for i, line := range a.lines {
		unmoved[i] = a.points(line, 0)
		same = same && unmoved[i] >= pointsLine
	}
	if same && len(a.old) == len(a.new) {
		return []int{0}
	}
	newLines := slices.Collect(maps.Keys(a.new))
	least := max(int(slices.Min(newLines))-int(a.lines[len(a.lines)-1]), -maxShift)
	most := min(int(slices.Max(newLines))-int(a.lines[0]), maxShift)
	gains := map[int]float64{}
	for shift := least; shift <= most; shift++ {
		var run, best float64
		for i, line := range a.lines {
			run = max(run+a.points(line, shift)-max(unmoved[i], 0), 0)
			best = max(best, run)
		}
		if best > 0 {
			gains[shift] = best
		}
	}
	shifts := slices.SortedFunc(maps.Keys(gains), func(x, y int) int {
		return cmp.Or(cmp.Compare(gains[y], gains[x]), cmp.Compare(x*x, y*y), cmp.Compare(x, y))
	})
	return append([]int{0}, shifts[:min(len(shifts), maxShifts)]...)
}

// bestPath gives each line one of the shifts, of which the first is 0. Lines keep their order,
// so where the shift falls, the lines that would overlap were deleted.
func (a *aligner) bestPath(shifts []int) lineMap {
	type step struct {
		points              float64 // of the best path that ends with this line at this shift
		fromLine, fromShift int
	}
	steps := make([][]step, len(a.lines))
	for i, line := range a.lines {
		steps[i] = make([]step, len(shifts))
		for s, shift := range shifts {
			best := step{math.Inf(-1), -1, 0}
			if i == 0 || shift < 0 && int(line)+shift > 0 && int(a.lines[i-1])+shift <= 0 {
				best.points = pointsNoLine*float64(i) + priceOfChange(0, shift) // The path begins here: any lines before were deleted.
			}
			for from, earlier := range shifts {
				end := int(line) + min(shift-earlier, 0)
				j, _ := slices.BinarySearchFunc(a.lines[:i], end, func(l int16, end int) int { return cmp.Compare(int(l), end) })
				if j--; j >= 0 {
					if points := steps[j][from].points + pointsNoLine*float64(i-j-1) + priceOfChange(earlier, shift); points > best.points {
						best = step{points, j, from}
					}
				}
			}
			if best.points += a.points(line, shift); cmp.Compare(line, 0) != cmp.Compare(int(line)+shift, 0) {
				best.points = math.Inf(-1) // No line gets past that of the function's name.
			}
			steps[i][s] = best
		}
	}
	last := steps[len(steps)-1]
	i, s := len(steps)-1, 0
	for other := range shifts {
		if last[other].points > last[s].points {
			s = other
		}
	}
	moved := lineMap{}
	for ; i >= 0; i, s = steps[i][s].fromLine, steps[i][s].fromShift {
		moved[a.lines[i]] = a.lines[i] + int16(shifts[s])
	}
	return moved
}

func priceOfChange(from, to int) float64 {
	if from == to {
		return 0
	}
	return pointsNewShift
}

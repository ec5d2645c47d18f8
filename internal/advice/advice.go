// Package advice owns what we tell users to do about stacks that were cut short.
package advice

import "github.com/fleetprof/fleetprof/unwind"

// NoStack is the stop reason of a sample that was recorded without its callers.
const NoStack = "no stack"

var forStop = map[string]string{
	unwind.StackRanOut.String():   "Copy more of the stack, as with perf record -e cpu-clock --call-graph dwarf,32768, or --stack-bytes for record and agent.",
	unwind.BinaryMissing.String(): "Supply the binary itself; a stripped one will do.",
	unwind.NoRule.String():        "Record with -e cpu-clock --call-graph dwarf, and build it with -fasynchronous-unwind-tables or supply its debug file.",
	unwind.WordScrubbed.String():  "The code switched stacks, as Go's runtime does, or a rule is wrong; see stacks --explain with --keep-stack-bytes.",
	unwind.BadFrame.String():      "The chain or the tables led nowhere; record with -e cpu-clock --call-graph dwarf, and see stacks --explain.",
	unwind.TooDeep.String():       "For recorded chains, raise the sysctl kernel.perf_event_max_stack.",
	NoStack:                       "Record callers too, as with perf record -e cpu-clock --call-graph dwarf.",
}

// ForStop returns the next step for a value of the unwind column, or "" for a whole stack.
func ForStop(reason string) string { return forStop[reason] }

// Package advice owns what we tell users to do about stacks that were cut short.
package advice

// NoStack is the stop reason of a sample that was recorded without its callers.
const NoStack = "no stack"

// forStop is keyed by the text of the unwind column, so that readers of the archive need not link the unwinder.
var forStop = map[string]string{
	"stack copy ran out": "Copy more of the stack, as with perf record -e cpu-clock --call-graph dwarf,32768, or --stack-bytes for record and agent.",
	"binary missing":     "Supply the binary itself; a stripped one will do.",
	"no rule":            "Record with -e cpu-clock --call-graph dwarf, and build it with -fasynchronous-unwind-tables or supply its debug file.",
	"word scrubbed":      "The code switched stacks, as Go's runtime does, or a rule is wrong; see stacks --explain with --keep-stack-bytes.",
	"bad frame":          "The chain or the tables led nowhere; record with -e cpu-clock --call-graph dwarf, and see stacks --explain.",
	"too deep":           "For recorded chains, raise the sysctl kernel.perf_event_max_stack.",
	NoStack:              "Record callers too, as with perf record -e cpu-clock --call-graph dwarf.",
}

// ForStop returns the next step for a value of the unwind column, or "" for a whole stack.
func ForStop(reason string) string { return forStop[reason] }

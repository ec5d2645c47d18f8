package terminal

import (
	"cmp"
	"fmt"
	"io"
	"maps"
	"slices"
	"strings"

	"github.com/fleetprof/fleetprof/aggregate"
	"github.com/fleetprof/fleetprof/internal/advice"
	"github.com/fleetprof/fleetprof/internal/format/safetext"
	"github.com/fleetprof/fleetprof/internal/limit/saturate"
	"github.com/fleetprof/fleetprof/stages"
)

// How much of each list the summary shows.
const (
	hottestShown  = 5
	adviceShown   = 3
	binariesShown = 5
	nameRunes     = 100
)

// summary is the closing report of a command that reads samples.
type summary struct {
	w     io.Writer
	stats stages.Stats
}

// PrintSummary reports how well samples were unwound and named, and how to do better.
func PrintSummary(w io.Writer, stats stages.Stats) {
	s := summary{w, stats}
	if s.stats.Samples == 0 {
		return
	}
	whole := stats.Stops[stages.Stop{Reason: aggregate.Complete}]
	fmt.Fprintf(w, "Whole stacks: %s. Named frames: %s.\n", Percent(whole, stats.Samples), Percent(stats.NamedFrames, stats.Frames))
	if s.stats.Lost > 0 {
		fmt.Fprintf(s.w, "Lost while recording: %s. Record with a lower rate (-F), or give perf a larger buffer (-m).\n", Counted(s.stats.Lost, "sample"))
	}
	s.printHottest()
	s.printStops()
	s.printUnnamed()
	s.printProblems()
}

func (s summary) printHottest() {
	event, totals := MainEvent(s.stats)
	leaves := map[string]int64{}
	for leaf, samples := range s.stats.Leaves {
		if leaf.Event == event {
			leaves[leaf.Function] = samples
		}
	}
	fmt.Fprintf(s.w, "\nHottest functions (%s):\n", safetext.Printable(event))
	for _, function := range largest(leaves, hottestShown) {
		fmt.Fprintf(s.w, "  %6s  %s\n", Percent(leaves[function], totals[event]), Clipped(function))
	}
}

// MainEvent returns cpu if it was sampled, or else the event with the most samples; and the samples of each.
func MainEvent(stats stages.Stats) (event string, totals map[string]int64) {
	totals = map[string]int64{}
	for leaf, samples := range stats.Leaves {
		totals[leaf.Event] = saturate.Add(totals[leaf.Event], samples)
	}
	if _, found := totals["cpu"]; found || len(totals) == 0 {
		return "cpu", totals
	}
	first := largest(totals, 2)
	if len(first) == 2 && first[0] == "off-cpu" { // It only accompanies what was sampled.
		return first[1], totals
	}
	return first[0], totals
}

func (s summary) printStops() {
	cut := maps.Clone(s.stats.Stops)
	delete(cut, stages.Stop{Reason: aggregate.Complete})
	heading := "\nStacks cut short:\n"
	for _, stop := range largest(cut, adviceShown) {
		where := ""
		if stop.Binary != "" {
			where = " in " + ShortName(stop.Binary)
		}
		remedy := cmp.Or(s.stats.Advice[stop], advice.Stop{Reason: stop.Reason}.Advice())
		fmt.Fprintf(s.w, "%s  %6s  %s%s. %s\n", heading, Percent(cut[stop], s.stats.Samples), stop.Reason, where, remedy)
		heading = ""
	}
}

func (s summary) printUnnamed() {
	heading := "\nSamples with nameless frames:\n"
	for _, binary := range largest(s.stats.Unnamed, binariesShown) {
		name := cmp.Or(ShortName(binary.Path), "unmapped code")
		if binary.Kernel {
			name = "the kernel"
		} else if binary.BuildID != "" {
			name += " (build ID " + binary.BuildID + ")"
		}
		fmt.Fprintf(s.w, "%s  %6s  %s: %s\n", heading, Percent(s.stats.Unnamed[binary], s.stats.Samples), name, s.namingAdvice(binary))
		heading = ""
	}
}

func (s summary) namingAdvice(binary stages.Binary) string {
	why, missing := s.stats.Missing[binary]
	switch {
	case binary.Kernel:
		return "pass a copy of the host's /proc/kallsyms, read as root, with --kallsyms."
	case binary.Path == "":
		return "it lies outside every mapping in the capture."
	case strings.Contains(binary.Path, "_jit_app_cache"), strings.Contains(binary.Path, "_jit_zygote_cache"):
		return "this is the output of Android's JIT, and simpleperf stored no name for it. No file can supply one."
	case binary.BuildID == "" && (strings.HasPrefix(binary.Path, "//") || strings.HasPrefix(binary.Path, "[")):
		return "this code has no file. For a JIT, put its perf-PID.map beside the capture."
	case binary.BuildID == "":
		return "no build ID in the capture, and no file of that name. Pass it with --symbols."
	case missing:
		return safetext.Printable(strings.Replace(why, "build ID "+binary.BuildID, "that ID", 1)) + ". Pass the binary or its debug file with --symbols."
	default:
		return "its file has no name for that code. Pass its debug file with --symbols."
	}
}

func (s summary) printProblems() {
	binaries := slices.SortedFunc(maps.Keys(s.stats.Problems), func(a, b stages.Binary) int { return strings.Compare(a.Path, b.Path) })
	heading := "\nProblems in symbol files:\n"
	for _, binary := range binaries[:min(len(binaries), binariesShown)] {
		fmt.Fprintf(s.w, "%s  %s: %s\n", heading, ShortName(binary.Path), safetext.Printable(s.stats.Problems[binary]))
		heading = ""
	}
}

// largest returns the keys of the n largest counts, largest first.
func largest[K comparable](counts map[K]int64, n int) []K {
	keys := slices.SortedFunc(maps.Keys(counts), func(a, b K) int {
		if counts[a] != counts[b] {
			return cmp.Compare(counts[b], counts[a])
		}
		return strings.Compare(fmt.Sprint(a), fmt.Sprint(b))
	})
	return keys[:min(len(keys), n)]
}

// PrintGuesses lists the binaries that had no build ID. guesses holds how each mapped path was matched instead.
func PrintGuesses(w io.Writer, guesses map[string]string) {
	byMethod := map[string][]string{}
	for _, mapped := range slices.Sorted(maps.Keys(guesses)) {
		byMethod[guesses[mapped]] = append(byMethod[guesses[mapped]], ShortName(mapped))
	}
	for _, how := range slices.Sorted(maps.Keys(byMethod)) {
		names := byMethod[how]
		if len(names) > binariesShown {
			names = append(names[:binariesShown], fmt.Sprintf("%d more", len(names)-binariesShown))
		}
		fmt.Fprintf(w, "\nNo build ID in the capture, so matched %s: %s.\nNames are right only if these are the files that ran.\n", how, strings.Join(names, ", "))
	}
}

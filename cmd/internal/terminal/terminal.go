// Package terminal owns the text that commands show to people: summaries, tables and progress.
// Text from outside goes through [safetext.Printable], so that it cannot control the terminal.
package terminal

import (
	"encoding/json"
	"fmt"
	"io"
	"path"
	"strconv"

	"github.com/fleetprof/fleetprof/internal/format/safetext"
)

// Percent returns a share such as "12.5%". It never rounds a part to all or to nothing.
func Percent(part, whole int64) string {
	share := 100 * float64(part) / float64(max(whole, 1))
	switch {
	case part > 0 && share < 0.05:
		return "<0.1%"
	case part < whole:
		share = min(share, 99.9)
	}
	return fmt.Sprintf("%.1f%%", share)
}

// Counted returns a number with its noun, such as "4,351 samples".
func Counted(n int64, noun string) string {
	digits := strconv.FormatInt(n, 10)
	for i := len(digits) - 3; i > 0 && digits[i-1] != '-'; i -= 3 {
		digits = digits[:i] + "," + digits[i:]
	}
	if n != 1 {
		noun += "s"
	}
	return digits + " " + noun
}

// ShortName returns the last element of a mapped path, fit for one line.
func ShortName(mappedPath string) string {
	if mappedPath == "" {
		return ""
	}
	return Clipped(path.Base(mappedPath))
}

// Clipped returns a name that is printable and fit for one line.
func Clipped(name string) string {
	if runes := []rune(name); len(runes) > nameRunes {
		name = string(runes[:nameRunes-1]) + "…"
	}
	return safetext.Printable(name)
}

// PrintList prints the first few lines beside a heading, and says how many more there are.
func PrintList(w io.Writer, heading string, lines []string) {
	const limit = binariesShown
	if len(lines) > limit+1 {
		lines = append(lines[:limit:limit], fmt.Sprintf("and %d more", len(lines)-limit))
	}
	for _, line := range lines {
		fmt.Fprintf(w, "  %-8s %s\n", heading, safetext.Printable(line))
		heading = ""
	}
}

// SayWaiting returns a function that prints why a command is trying again.
func SayWaiting(stderr io.Writer) func(error) {
	return func(reason error) {
		fmt.Fprintf(stderr, "Waiting, and trying again: %s\n", safetext.Printable(reason.Error()))
	}
}

// PrintJSON prints a value as indented JSON.
func PrintJSON(w io.Writer, value any) error {
	encoder := json.NewEncoder(w)
	encoder.SetIndent("", "  ")
	return encoder.Encode(value)
}

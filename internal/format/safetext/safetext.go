// Package safetext owns making outside text safe: valid and bounded for a batch, and printable for a terminal.
package safetext

import (
	"strconv"
	"strings"
	"unicode"
	"unicode/utf8"

	"github.com/fleetprof/fleetprof/schemas/batch"
)

// maxNameBytes is above the longest names that C++ templates give in practice.
const maxNameBytes = 32 << 10

// Text returns s as valid UTF-8 of at most [batch.MaxLabelBytes].
func Text(s string) string { return cut(s, batch.MaxLabelBytes) }

// Name is [Text] for a function's name, which may be longer.
func Name(s string) string { return cut(s, maxNameBytes) }

func cut(s string, limit int) string {
	if len(s) <= limit && utf8.ValidString(s) {
		return s
	}
	s = strings.ToValidUTF8(s[:min(len(s), limit+4)], "\uFFFD")
	if len(s) > limit {
		s = strings.ToValidUTF8(s[:limit], "")
	}
	return s
}

// Printable quotes a text that could move a terminal's cursor or pass for several lines.
func Printable(text string) string {
	if !utf8.ValidString(text) || strings.ContainsFunc(text, func(r rune) bool { return !unicode.IsGraphic(r) }) {
		return strconv.QuoteToGraphic(text)
	}
	return text
}

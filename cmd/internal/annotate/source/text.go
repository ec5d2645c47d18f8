package source

import (
	"bytes"
	"fmt"
	"io"
	"os"
	"strconv"
	"strings"
	"unicode"
	"unicode/utf8"

	"golang.org/x/text/encoding"
	"golang.org/x/text/encoding/charmap"
	xunicode "golang.org/x/text/encoding/unicode"
	"golang.org/x/text/transform"
)

const (
	// maxFileBytes is over three times SQLite's amalgamation.
	maxFileBytes = 32 << 20
	maxLines     = 2_000_000
	// maxColumns cuts the lines of minified code.
	maxColumns = 400
	tabColumns = 4
)

// Text is the content of a source file.
type Text struct {
	// Origin is the file that was read, or "debuginfod".
	Origin string
	lines  []string
}

func readText(file *os.File, origin string) (*Text, error) {
	if info, err := file.Stat(); err != nil || !info.Mode().IsRegular() {
		return nil, fmt.Errorf("%s is not a plain file", origin)
	}
	data, err := io.ReadAll(io.LimitReader(file, maxFileBytes+1))
	if err != nil {
		return nil, err
	}
	if len(data) > maxFileBytes {
		return nil, fmt.Errorf("%s is over the limit of %d MiB", origin, maxFileBytes>>20)
	}
	return parseText(data, origin)
}

// parseText takes UTF-8, UTF-16 with its mark, or else Windows-1252, and any of the three line ends.
func parseText(data []byte, origin string) (*Text, error) {
	decoder := encoding.Nop.NewDecoder()
	if !utf8.Valid(data) {
		decoder = charmap.Windows1252.NewDecoder()
	}
	data, _, err := transform.Bytes(xunicode.BOMOverride(decoder), data)
	if err != nil || bytes.IndexByte(data, 0) >= 0 {
		return nil, fmt.Errorf("%s is not text", origin)
	}
	text := strings.NewReplacer("\r\n", "\n", "\r", "\n").Replace(string(data))
	if strings.Count(text, "\n") > maxLines {
		return nil, fmt.Errorf("%s is over the limit of %d lines", origin, maxLines)
	}
	return &Text{origin, strings.Split(strings.TrimSuffix(text, "\n"), "\n")}, nil
}

// Lines returns how many there are.
func (t *Text) Lines() int { return len(t.lines) }

// Line returns a line, counted from 1, fit to be shown: tabs are spaces, and what could move a cursor or reorder text is spelled out.
func (t *Text) Line(number int) string {
	var line strings.Builder
	column := 0
	for _, r := range strings.TrimRightFunc(t.lines[number-1], unicode.IsSpace) {
		shown := string(r)
		switch {
		case column >= maxColumns:
			return line.String() + "…"
		case r == '\t':
			shown = strings.Repeat(" ", tabColumns-column%tabColumns)
		case !unicode.IsPrint(r):
			shown = strings.Trim(strconv.QuoteRune(r), "'")
		}
		line.WriteString(shown)
		column += utf8.RuneCountInString(shown)
	}
	return line.String()
}

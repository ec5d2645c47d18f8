package sql

import (
	"bufio"
	"bytes"
	"encoding/csv"
	"encoding/json"
	"fmt"
	"io"
	"slices"
	"strconv"
	"strings"
	"unicode"
	"unicode/utf8"

	"github.com/fleetprof/fleetprof/internal/format/safetext"
)

// Formats names the ways to print a result. The first is the default.
func Formats() []string { return []string{"table", "csv", "json"} }

// Object is a map or a struct. It keeps the order of its members.
type Object []Member

// Member is one entry of an [Object].
type Member struct {
	Key   string
	Value any
}

// MarshalJSON implements [json.Marshaler].
func (o Object) MarshalJSON() ([]byte, error) {
	members := make([]string, len(o))
	for i, member := range o {
		members[i] = jsonText(member.Key) + ":" + jsonText(member.Value)
	}
	return []byte("{" + strings.Join(members, ",") + "}"), nil
}

func jsonText(value any) string {
	var encoded bytes.Buffer
	encoder := json.NewEncoder(&encoded)
	encoder.SetEscapeHTML(false)
	_ = encoder.Encode(value) // Every value that a Result holds encodes.
	return strings.TrimSuffix(encoded.String(), "\n")
}

// text spells a value for a cell. Lists and objects are JSON.
func text(value any) string {
	switch v := value.(type) {
	case nil:
		return "NULL"
	case string:
		return v
	case json.Number:
		return string(v)
	default:
		return jsonText(v)
	}
}

// Write prints the result in one of the [Formats].
func (r *Result) Write(w io.Writer, format string) error {
	// An error stays in out until the end.
	out := bufio.NewWriter(w)
	switch format {
	case "csv":
		r.writeCSV(out)
	case "json":
		r.writeJSON(out)
	default:
		r.writeTable(out)
	}
	return out.Flush()
}

func (r *Result) writeCSV(w *bufio.Writer) {
	out, cells := csv.NewWriter(w), make([]string, len(r.Columns))
	for i, name := range r.Columns {
		cells[i] = inert(name)
	}
	_ = out.Write(cells)
	for _, row := range r.Rows {
		for i, value := range row {
			switch v := value.(type) {
			case nil:
				cells[i] = ""
			case string:
				cells[i] = inert(v)
			default:
				cells[i] = text(v)
			}
		}
		_ = out.Write(cells)
	}
	out.Flush()
}

// inert puts an apostrophe before a text that a spreadsheet would run as a formula.
func inert(cell string) string {
	first, _ := utf8.DecodeRuneInString(strings.TrimLeftFunc(cell, unicode.IsSpace))
	if strings.ContainsRune("=+-@＝＋－＠", first) || strings.HasPrefix(cell, "\t") || strings.HasPrefix(cell, "\r") {
		return "'" + cell
	}
	return cell
}

// writeJSON writes an array with an object for each row, one to a line.
func (r *Result) writeJSON(w *bufio.Writer) {
	object := make(Object, len(r.Columns))
	for i, name := range r.Columns {
		object[i].Key = name
		for n := 1; slices.ContainsFunc(object[:i], func(m Member) bool { return m.Key == object[i].Key }); n++ {
			object[i].Key = name + "_" + strconv.Itoa(n)
		}
	}
	fmt.Fprint(w, "[")
	for n, row := range r.Rows {
		for i, value := range row {
			object[i].Value = value
		}
		if n > 0 {
			fmt.Fprint(w, ",\n ")
		}
		fmt.Fprint(w, jsonText(object))
	}
	fmt.Fprintln(w, "]")
}

// maxPadding keeps one long stack from widening every row. Nothing is cut.
const maxPadding = 80

func (r *Result) writeTable(w *bufio.Writer) {
	header := make([]any, len(r.Columns))
	for i, name := range r.Columns {
		header[i] = name
	}
	rows := append([][]any{header}, r.Rows...)
	widths, numeric := make([]int, len(header)), make([]bool, len(header))
	for _, row := range rows {
		for i, value := range row {
			_, isNumber := value.(json.Number)
			numeric[i] = numeric[i] || isNumber
			widths[i] = min(max(widths[i], utf8.RuneCountInString(safetext.Printable(text(value)))), maxPadding)
		}
	}
	cells := make([]string, len(header))
	for _, row := range rows {
		for i, value := range row {
			width := widths[i]
			if !numeric[i] {
				width = -width
			}
			cells[i] = fmt.Sprintf("%*s", width, safetext.Printable(text(value)))
		}
		fmt.Fprintln(w, strings.TrimRight(strings.Join(cells, "  "), " "))
	}
}

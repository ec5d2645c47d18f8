package annotate

import (
	"bufio"
	"cmp"
	"encoding/json"
	"fmt"
	"io"
	"path"
	"strings"

	"github.com/fleetprof/fleetprof/internal/format/safetext"
)

// WriteJSON writes the annotation for programs.
func (a *Annotation) WriteJSON(w io.Writer) error { return json.NewEncoder(w).Encode(a) }

// WriteText writes the annotation for a terminal.
func (a *Annotation) WriteText(w io.Writer) error {
	p := printer{bufio.NewWriter(w), a}
	p.line("%s: %s in the selection", a.Event.Name, a.Event.Quantity(a.Total))
	p.notes(a.Notes)
	for _, listing := range a.Listings {
		p.line("")
		p.line("%s in %s", a.Function, listing.place())
		p.line("%s", p.summary(listing.Cost))
		p.notes(listing.Notes)
		for _, file := range listing.Files {
			p.file(file, listing.Total)
		}
		for _, c := range listing.Copies {
			p.code(c, listing)
		}
	}
	if len(a.Others) > 0 {
		p.line("")
		p.line("Also in these; choose one with --build-id, or raise --limit:")
	}
	for _, other := range a.Others {
		p.line("  %s: %s", other.place(), p.summary(other.Cost))
	}
	return p.out.Flush()
}

// place tells a listing from the others.
func (l *Listing) place() string {
	parts := []string{cmp.Or(l.Binary, "an unknown binary")}
	if l.Arch != "" {
		parts = append(parts, l.Arch)
	}
	if l.BuildID != "" {
		parts = append(parts, "build "+l.BuildID)
	}
	if l.StartLine > 0 {
		parts = append(parts, fmt.Sprintf("at %s:%d", l.File, l.StartLine))
	} else if l.File+l.SystemName != "" {
		parts = append(parts, cmp.Or(l.File, l.SystemName))
	}
	return strings.Join(parts, ", ")
}

// printer leaves a write error in out.
type printer struct {
	out *bufio.Writer
	*Annotation
}

// line makes each text printable, since all come from outside.
func (p printer) line(format string, args ...any) {
	for i, arg := range args {
		if text, ok := arg.(string); ok {
			args[i] = safetext.Printable(text)
		}
	}
	fmt.Fprintln(p.out, strings.TrimRight(fmt.Sprintf(format, args...), " "))
}

func (p printer) notes(notes []string) {
	for _, note := range notes {
		p.line("%s", note)
	}
}

func (p printer) summary(cost Cost) string {
	return fmt.Sprintf("self %s (%s), total %s (%s)",
		p.Event.Quantity(cost.Self), percent(cost.Self, p.Total), p.Event.Quantity(cost.Total), percent(cost.Total, p.Total))
}

const costColumns = "%9s %7s %9s %7s"

var costHeadings = fmt.Sprintf(costColumns, "SELF", "", "TOTAL", "")

func (p printer) cells(cost Cost, whole int64) string {
	cells := []any{"", "", "", ""}
	for i, value := range []int64{cost.Self, cost.Total} {
		if value != 0 {
			cells[2*i], cells[2*i+1] = p.Event.Quantity(value), percent(value, whole)
		}
	}
	return fmt.Sprintf(costColumns, cells...)
}

func (p printer) gap() { p.line("%*s  ...", len(costHeadings), "") }

func (p printer) file(file *File, whole int64) {
	title := cmp.Or(file.Path, "(no file)")
	if file.Origin != "" {
		title += ", from " + file.Origin
	}
	p.line("")
	if file.Note != "" {
		p.line("%s", file.Note)
	}
	p.line("%s  %6s  %s", costHeadings, "LINE", title)
	for i, line := range file.Lines {
		if i > 0 && file.Origin != "" && line.Number != file.Lines[i-1].Number+1 {
			p.gap()
		}
		if line.Number == 0 {
			p.line("%s  %6s  (no line)", p.cells(line.Cost, whole), "")
		} else {
			p.line("%s  %6d  %s", p.cells(line.Cost, whole), line.Number, line.Text)
		}
	}
}

func (p printer) code(c *Copy, of *Listing) {
	title := c.Symbol
	if c.Inlined {
		title = "inlined into " + c.Symbol
	}
	p.line("")
	p.line("%s  %8s  %s", costHeadings, "ADDRESS", title)
	var shown string
	for i, in := range c.Instructions {
		if i > 0 && in.Address != c.Instructions[i-1].Address+Address(c.Instructions[i-1].Size) {
			p.gap()
			shown = ""
		}
		place := ""
		if in.Line > 0 {
			place = strings.TrimSpace(fmt.Sprintf("%s:%d %s", path.Base(in.File), in.Line, in.Callee))
		}
		if place == shown {
			place = ""
		} else {
			shown = place
		}
		p.line("%s  %8x  %-44s  %s", p.cells(in.Cost, of.Total), uint64(in.Address), in.Text, place)
	}
}

func percent(part, whole int64) string {
	return fmt.Sprintf("%.2f%%", 100*float64(part)/float64(cmp.Or(whole, 1)))
}

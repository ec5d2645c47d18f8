package query

import (
	"bufio"
	"context"
	_ "embed"
	"encoding/xml"
	"fmt"
	"math"
	"strings"

	"github.com/fleetprof/fleetprof/internal/format/language"
	"github.com/fleetprof/fleetprof/internal/format/safetext"
)

// svgFormat is a flame graph that can be zoomed and searched.
type svgFormat struct{}

func (svgFormat) Info() FormatInfo {
	return FormatInfo{Name: "svg", ContentType: "image/svg+xml", Extension: ".svg"}
}

func (svgFormat) prepare(ctx context.Context, e *Engine, q *Query) (*Answer, error) {
	return e.answerFromTree(ctx, q, fmt.Sprintf("%q", q.sides()), (*merged).writeSVG)
}

// The measures of the picture, in pixels. svg.js shares them.
const (
	svgWidth     = 1200
	svgMargin    = 10
	svgRow       = 17
	svgCharacter = 7.3
	// svgMinWidth is the narrowest frame that is drawn. Zooming in makes those below a pixel useful.
	svgMinWidth = 0.1
)

//go:embed svg.js
var svgScript string

const svgStyle = `text{font:12px ui-monospace,Menlo,Consolas,"DejaVu Sans Mono",monospace;fill:#1c1c1c}` +
	`#frames g,.button{cursor:pointer}#frames text{pointer-events:none}#frames rect{stroke:#fff;stroke-width:.4}#frames g:hover rect{stroke:#1c1c1c}` +
	`.inlined text{font-style:italic}.found rect{fill:#d58cf0}.button{fill:#0b57d0;text-anchor:end}`

// drawnFrame places a node by shares of the whole width.
type drawnFrame struct {
	*placedNode
	left, width float64
	// colourKind is the node's kind or, if it is inlined into a runtime's frame, that frame's.
	colourKind byte
}

// writeSVG draws an icicle graph that needs no other file. Widths are those of
// the selection; in a comparison, colours show the change.
func (m *merged) writeSVG(w *bufio.Writer) error {
	frames, depth := m.drawnFrames()
	summary := m.summary()
	if m.Absolute {
		summary = append(summary, "Red frames cost more than in the base, and blue ones less.")
	} else if m.Base != nil {
		summary = append(summary, "Red frames have a larger share than in the base, and blue ones a smaller.")
	}
	top := svgRow*len(summary) + 2*svgMargin
	if m.Base == nil {
		top += svgRow // For the legend.
	}
	height := top + svgRow*depth + svgMargin
	fmt.Fprintf(w, `<?xml version="1.0" encoding="UTF-8"?>
<svg xmlns="http://www.w3.org/2000/svg" width="%d" height="%d" viewBox="0 0 %[1]d %[2]d">
<title>%s</title><style>%s</style><rect width="100%%" height="100%%" fill="#fff"/>
`, svgWidth, height, xmlText(summary[0]), svgStyle)
	for i, line := range summary {
		fmt.Fprintf(w, "<text x=\"%d\" y=\"%d\">%s</text>\n", svgMargin, svgMargin+svgRow*(i+1)-5, xmlText(fitted(line, svgWidth-280)))
	}
	if m.Base == nil {
		writeLegend(w, frames, top-svgMargin-5)
	}
	fmt.Fprintf(w, "<text id=\"search\" class=\"button\" x=\"%d\" y=\"%d\"/>\n<g id=\"frames\">\n", svgWidth-svgMargin, svgMargin+svgRow-5)
	greatest := 0.0
	for _, frame := range frames {
		greatest = max(greatest, math.Abs(m.change(&frame.total)))
	}
	for _, frame := range frames {
		m.writeFrame(w, frame, top+svgRow*int(frame.depth), greatest)
	}
	_, err := fmt.Fprintf(w, "</g>\n<script><![CDATA[\n%s]]></script>\n</svg>\n", svgScript)
	return err
}

func (m *merged) drawnFrames() (frames []drawnFrame, depth int) {
	// next holds, for each depth, where the next frame begins.
	next := []float64{0}
	// callers holds the colourKind of each frame that leads to the one in hand.
	var callers []byte
	// hidden is the depth of a frame that is too narrow to draw, while its callees are being skipped.
	hidden := int32(math.MaxInt32)
	for i := range m.nodes {
		n := &m.nodes[i]
		if n.depth > hidden {
			continue
		}
		frame := drawnFrame{n, next[n.depth], max(ratio(n.total[0].Value, m.total[0].Value), 0), n.kind}
		if n.kind == kindInlined && n.depth > 0 && language.OfLetter(callers[n.depth-1]) != nil {
			frame.colourKind = callers[n.depth-1]
		}
		callers = append(callers[:n.depth], frame.colourKind)
		next = append(next[:n.depth], frame.left+frame.width, frame.left)
		if frame.width*(svgWidth-2*svgMargin) >= svgMinWidth {
			frames = append(frames, frame)
			depth = max(depth, int(n.depth)+1)
			hidden = math.MaxInt32
		} else {
			hidden = n.depth
		}
	}
	return frames, depth
}

func (m *merged) writeFrame(w *bufio.Writer, frame drawnFrame, y int, greatestChange float64) {
	name, class, note := safetext.Printable(m.names[frame.name]), "", ""
	if frame.kind == kindInlined {
		class, note = ` class="inlined"`, ", inlined"
	}
	if mark := language.OfLetter(frame.colourKind); mark != nil {
		note = ", " + mark.Title + note
	}
	fill := kindColour(frame.colourKind, name)
	if m.Base != nil {
		if m.Absolute {
			base, _, part := m.absoluteCells(&frame.total)
			note += fmt.Sprintf(", %s in the base, %s", base, part)
		} else {
			note += fmt.Sprintf(", %s in the base", percent(m.share(&frame.total, 1)))
		}
		fill = changeColour(m.change(&frame.total), greatestChange)
	}
	x, width := svgMargin+frame.left*(svgWidth-2*svgMargin), frame.width*(svgWidth-2*svgMargin)
	fmt.Fprintf(w, `<g%s><title>%s&#10;%s, %s%s</title><rect x="%.3f" y="%d" width="%.3f" height="%d" fill="%s"/><text x="%.1f" y="%d">%s</text></g>`+"\n",
		class, xmlText(name), quantity(frame.total[0].Value, m.event.Unit), percent(m.share(&frame.total, 0)), note,
		x, y, width, svgRow-1, fill, x+3, y+12, xmlText(fitted(name, width)))
}

// fitted cuts a text to a width.
func fitted(text string, width float64) string {
	room := int((width - 6) / svgCharacter)
	if room < 3 {
		return ""
	}
	if characters := []rune(text); len(characters) > room {
		return string(characters[:room-1]) + "…"
	}
	return text
}

func xmlText(text string) string {
	var escaped strings.Builder
	_ = xml.EscapeText(&escaped, []byte(text)) // A Builder does not fail.
	return escaped.String()
}

package query

import (
	"bufio"
	"fmt"
	"math"

	"github.com/zeebo/xxh3"

	"github.com/fleetprof/fleetprof/internal/format/language"
)

// shades is how many each kind of frame has.
const shades = 32

// kindColour gives a function the same shade in every picture.
func kindColour(kind byte, name string) string {
	return shadeOfKind(kind, int(xxh3.HashString(name)%shades))
}

func shadeOfKind(kind byte, shade int) string {
	if mark := language.OfLetter(kind); mark != nil {
		return languageColour(mark.Language, shade)
	}
	switch kind {
	case kindKernel:
		return rgb(140+shade, 205+shade/2, 170+shade)
	case kindUnnamed, kindUnnamedKernel:
		return rgb(200+shade/2, 200+shade/2, 200+shade/2)
	case kindGroup:
		return rgb(180+shade, 200+shade/2, 240)
	case kindInlined:
		return rgb(252, 210+shade, 160+shade)
	default:
		return rgb(248, 150+2*shade, 90+shade)
	}
}

func languageColour(l language.Language, shade int) string {
	switch l {
	case language.Python:
		return rgb(160+shade, 215+shade/2, 100+shade)
	case language.Java:
		return rgb(245, 150+shade, 180+shade)
	case language.JavaScript:
		return rgb(240+shade/4, 222+shade/2, 80+shade)
	default:
		return rgb(120+shade, 205+shade/2, 235)
	}
}

// writeLegend names the colours of the drawn frames, on one line whose baseline is y.
func writeLegend(w *bufio.Writer, frames []drawnFrame, y int) {
	var drawn [256]bool
	for _, frame := range frames {
		drawn[frame.colourKind] = true
	}
	drawn[kindUnnamed] = drawn[kindUnnamed] || drawn[kindUnnamedKernel]
	x := float64(svgMargin)
	key := func(kind byte, title string) {
		if drawn[kind] {
			fmt.Fprintf(w, `<rect x="%.1f" y="%d" width="10" height="10" fill="%s"/><text x="%.1f" y="%d">%s</text>`, x, y-9, shadeOfKind(kind, shades/2), x+14, y, title)
			x += 28 + svgCharacter*float64(len(title))
		}
	}
	fmt.Fprint(w, `<g id="legend">`)
	for _, mark := range language.Marks {
		key(mark.Letter, mark.Title)
	}
	key(kindUser, "User")
	key(kindInlined, "Inlined")
	key(kindKernel, "Kernel")
	key(kindUnnamed, "No symbol")
	fmt.Fprintln(w, "</g>")
}

func changeColour(change, greatest float64) string {
	fade := 0
	if greatest > 0 {
		fade = int(130 * math.Sqrt(math.Abs(change)/greatest))
	}
	if change > 0 {
		return rgb(232+fade/6, 232-fade, 232-fade)
	}
	return rgb(232-fade, 232-fade/2, 232+fade/6)
}

func rgb(red, green, blue int) string { return fmt.Sprintf("#%02x%02x%02x", red, green, blue) }

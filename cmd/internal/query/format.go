package query

import (
	"bufio"
	"context"
	"slices"
	"strings"
)

// formats lists the outputs of a query, with the default first. The flag's help, its completion, the
// parsing and the HTTP headers all follow from it, so a new output is a file and a line here.
var formats = []Format{
	topFormat{},
	foldedFormat{},
	pprofFormat{},
	svgFormat{},
	arrowFormat{},
	jsonFormat{},
}

// Format is a way to write a profile.
type Format interface {
	Info() FormatInfo
	// prepare does all the reading. Most formats leave it to [Engine.answerFromTree].
	prepare(ctx context.Context, e *Engine, q *Query) (*Answer, error)
}

type writeFunc func(*bufio.Writer) error

// FormatInfo is what commands and routes need to know about a format.
type FormatInfo struct {
	// Name is the value of the format parameter, in lower case.
	Name        string
	ContentType string
	// Extension ends the name of a download, and includes its dot.
	Extension string
	// Binary is set if the output is unfit for a terminal or a browser's window.
	Binary bool
}

const plainText = "text/plain; charset=utf-8"

func formatParameter() Parameter {
	names := make([]string, len(formats))
	for i, format := range formats {
		names[i] = format.Info().Name
	}
	last := len(names) - 1
	usage := "`FORMAT`: " + strings.Join(names[:last], ", ") + " or " + names[last]
	return Parameter{Name: "format", Default: names[0], Usage: usage, Choices: names}
}

// formatNamed takes one of the choices of [formatParameter].
func formatNamed(name string) Format {
	return formats[slices.IndexFunc(formats, func(format Format) bool { return format.Info().Name == name })]
}

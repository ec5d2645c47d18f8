package query

import (
	"bufio"
	"context"
	"io"
)

// Format is a way to write a profile.
type Format string

// The formats.
const (
	Top    Format = "top"
	Folded Format = "folded"
	Pprof  Format = "pprof"
	SVG    Format = "svg"
	Arrow  Format = "arrow"
)

// Binary reports whether the format is unfit for a terminal.
func (f Format) Binary() bool { return f == Pprof || f == Arrow }

// Answer is a merged profile, ready to write.
type Answer struct {
	Event Event
	// Notes says where the answer is less exact than what was asked.
	Notes []string
	write func(*bufio.Writer) error
}

// Write writes the profile in the query's format.
func (a *Answer) Write(w io.Writer) error {
	buffered := bufio.NewWriterSize(w, 64<<10)
	if err := a.write(buffered); err != nil {
		return err
	}
	return buffered.Flush()
}

// Run answers a query. All reading is over when it returns, so a failure never leaves half an output.
func (e *Engine) Run(ctx context.Context, q *Query) (*Answer, error) {
	var prepare func(context.Context, *Query) (func(*bufio.Writer) error, *scope, error)
	switch {
	case q.Format == Pprof:
		prepare = e.preparePprof
	case q.Format == Top && len(q.GroupBy) > 0:
		prepare = e.prepareGroups
	default:
		prepare = e.prepareMerged
	}
	write, s, err := prepare(ctx, q)
	if err != nil {
		return nil, err
	}
	return &Answer{s.Event, s.notes(), write}, nil
}

func (e *Engine) prepareMerged(ctx context.Context, q *Query) (func(*bufio.Writer) error, *scope, error) {
	m, s, err := e.merged(ctx, q)
	return map[Format]func(*bufio.Writer) error{Top: m.writeTop, Folded: m.writeFolded, SVG: m.writeSVG, Arrow: m.writeArrow}[q.Format], s, err
}

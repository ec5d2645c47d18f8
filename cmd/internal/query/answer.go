package query

import (
	"bufio"
	"context"
	"io"
)

// Answer is a merged profile, ready to write.
type Answer struct {
	Event Event
	// Notes says where the answer is less exact than what was asked.
	Notes []string
	write writeFunc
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
	write, s, err := q.Format.prepare(ctx, e, q)
	if err != nil {
		return nil, err
	}
	return &Answer{s.Event, s.notes(), write}, nil
}

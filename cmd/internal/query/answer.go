package query

import (
	"bufio"
	"context"
	"errors"
	"fmt"
	"io"

	"github.com/klauspost/compress/gzip"
)

// Answer is a merged profile whose rows have all been read.
type Answer struct {
	Event Event
	// Notes says where the answer is less exact than what was asked.
	Notes []string

	// key is the same for answers with the same output. It is empty if the output is not worth keeping.
	key string
	// layOut does the work that a cached output spares, and yields write.
	layOut func() (writeFunc, error)
	write  writeFunc
}

// Run answers a query. A failure never leaves half an output, since the answer has only to be written.
func (e *Engine) Run(ctx context.Context, q *Query) (*Answer, error) {
	answer, err := e.Read(ctx, q)
	if err != nil {
		return nil, err
	}
	return answer, answer.LayOut()
}

// Read is [Engine.Run] for a caller that may find the output cached. It leaves [Answer.LayOut] to be done.
func (e *Engine) Read(ctx context.Context, q *Query) (_ *Answer, err error) {
	if q.Absolute {
		if q, err = e.withLengths(ctx, *q); err != nil {
			return nil, err
		}
	}
	return q.Format.prepare(ctx, e, q)
}

func (s *scope) answer(write writeFunc) *Answer {
	return &Answer{Event: s.Event, Notes: s.notes(), write: write}
}

// answerFromTree prepares a format that is written from the call tree. heading is what it says of the selections.
func (e *Engine) answerFromTree(ctx context.Context, q *Query, heading string, write func(*merged, *bufio.Writer) error) (*Answer, error) {
	c, s, err := e.collect(ctx, q, false)
	if err != nil {
		return nil, err
	}
	return &Answer{Event: s.Event, Notes: s.notes(), key: c.answerKey(q, s, q.Format.Info().Name+heading), layOut: func() (writeFunc, error) {
		m, err := c.merged(q, s, e.maxBytes())
		return func(w *bufio.Writer) error { return write(m, w) }, err
	}}, nil
}

// answerKey names an output by what it is made of. So it is found again whenever other sources, or another range, give the same sums.
func (c *collector) answerKey(q *Query, s *scope, output string) string {
	return fmt.Sprintf("answer %q %s %q %q %s %s", output, q.shape(), []string{s.Name, s.Unit, s.Kind}, s.notes(), c.digest(), c.stacks.naming())
}

// LayOut does all that can fail before the answer is written.
func (a *Answer) LayOut() (err error) {
	if a.layOut != nil {
		if a.write, err = a.layOut(); err == nil {
			a.layOut = nil
		}
	}
	return err
}

// Write writes the profile in the query's format.
func (a *Answer) Write(w io.Writer) error {
	if err := a.LayOut(); err != nil {
		return err
	}
	buffered := bufio.NewWriterSize(w, 64<<10)
	if err := a.write(buffered); err != nil {
		return err
	}
	return buffered.Flush()
}

// Gzipped returns the output of an answer, compressed, and keeps it for equal answers. It must not be changed.
// It is nil if this output is not kept, and then the caller writes the answer itself.
func (e *Engine) Gzipped(ctx context.Context, a *Answer) ([]byte, error) {
	if e.Cache == nil || a.key == "" {
		return nil, nil
	}
	output, err := cached(ctx, e.Cache, a.key, func() (*keptOutput, error) {
		const largestShare = 8
		output := &keptOutput{limit: e.Cache.maxBytes / largestShare}
		zipper := gzip.NewWriter(output)
		err := a.Write(zipper)
		if err == nil {
			err = zipper.Close()
		}
		if errors.Is(err, errTooLargeToKeep) {
			return new(keptOutput), nil
		}
		return output, err
	})
	if err != nil {
		return nil, err
	}
	return output.content, nil
}

var errTooLargeToKeep = errors.New("the output is too large to keep")

type keptOutput struct {
	content []byte
	limit   int64
}

func (o *keptOutput) bytes() int64 { return int64(cap(o.content)) }

func (o *keptOutput) Write(data []byte) (int, error) {
	if int64(len(o.content)+len(data)) > o.limit {
		return 0, errTooLargeToKeep
	}
	o.content = append(o.content, data...)
	return len(data), nil
}

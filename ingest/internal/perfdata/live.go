package perfdata

import (
	"bufio"
	"context"
	"io"
	"time"
)

// tickInterval is how often a pipe's samples are emitted, however few they are.
const tickInterval = 2 * time.Second

// ReadPipe reads a capture in pipe mode as it arrives. Samples are emitted within
// seconds. If it fails or ctx ends, one Read of pipe may still be under way.
func ReadPipe(ctx context.Context, pipe io.Reader, config Config) (Result, error) {
	r := newReader(ctx, config)
	r.clock.live, r.waits, r.spe.decodes = true, samplesAndWaits, true
	ticker := time.NewTicker(tickInterval)
	defer ticker.Stop()
	in := &livePipe{reader: r, pipe: pipe, ticks: ticker.C, buffer: make([]byte, bufferBytes), results: make(chan readResult, 1)}
	outer := buffered{bufio.NewReaderSize(in, bufferBytes)}
	if outer.skip(pipeHeaderBytes) != nil {
		return r.result(), errHeader
	}
	result, err := r.finish(r.merge([]*stream{{ctx: ctx, outer: outer, handle: r.handle, takeTrace: r.takeTrace}}))
	if err != nil {
		return result, err
	}
	return r.explainTrace(result)
}

// livePipe reads on another goroutine, so that the reader can emit what it has while the pipe is silent.
type livePipe struct {
	reader  *reader
	pipe    io.Reader
	ticks   <-chan time.Time
	buffer  []byte
	results chan readResult
	// heard is set if data came since the last tick.
	heard bool
}

type readResult struct {
	n   int
	err error
}

func (l *livePipe) Read(p []byte) (int, error) {
	go func() {
		n, err := l.pipe.Read(l.buffer[:min(len(p), len(l.buffer))])
		l.results <- readResult{n, err}
	}()
	for {
		select {
		case result := <-l.results:
			l.heard, l.reader.clock.end = true, time.Now()
			return copy(p, l.buffer[:result.n]), result.err
		case <-l.ticks:
			if err := l.tick(); err != nil {
				return 0, stop(err)
			}
		case <-l.reader.ctx.Done():
			return 0, stop(context.Cause(l.reader.ctx))
		}
	}
}

func (l *livePipe) tick() error {
	if !l.heard { // perf writes a round at once, so after a silence nothing older can come.
		if err := l.reader.drain(); err != nil {
			return err
		}
	}
	l.heard = false
	if err := l.reader.assembler.Flush(); err != nil {
		return err
	}
	return l.reader.Idle()
}

package symbolize

import (
	"context"
	"fmt"
)

// Request asks for the frames at one address.
type Request struct {
	BuildID string
	// MappedPath is where a process had the binary. It may be empty.
	MappedPath string
	Address    Address
}

// Result answers one request. Its frames are Results.Frames[Start:End], innermost first.
type Result struct {
	Start, End int
	// Err says why there are none. It matches [ErrNotFound] or [ErrUnnamed], or else is transient.
	Err error
}

// Results answers a batch of requests.
type Results struct {
	Frames []Frame
	// Requests has one entry for each request, in their order.
	Requests []Result
}

// Symbolize answers requests into results, whose memory it reuses. A request that fails costs the others nothing.
func (s *Symbolizer) Symbolize(ctx context.Context, requests []Request, results *Results) {
	type outcome struct {
		module *Module
		err    error
	}
	outcomes := map[moduleKey]outcome{}
	results.Frames, results.Requests = results.Frames[:0], results.Requests[:0]
	var current outcome
	for i, request := range requests {
		if i == 0 || request.BuildID != requests[i-1].BuildID || request.MappedPath != requests[i-1].MappedPath {
			q := moduleKey{request.BuildID, request.MappedPath}
			var seen bool
			if current, seen = outcomes[q]; !seen {
				current.module, current.err = s.Module(ctx, q.buildID, q.mappedPath)
				outcomes[q] = current
			}
		}
		result := Result{Start: len(results.Frames), Err: current.err}
		if current.err == nil {
			if results.Frames = current.module.Frames(results.Frames, request.Address); len(results.Frames) == result.Start {
				result.Err = current.module.WhyUnnamed(request.Address)
			}
		}
		result.End = len(results.Frames)
		results.Requests = append(results.Requests, result)
	}
	for _, o := range outcomes {
		if o.module != nil {
			o.module.Release()
		}
	}
}

var (
	errOutsideCode = fmt.Errorf("%w: it lies outside the file's code; give ELF addresses, not run-time ones", ErrUnnamed)
	errStripped    = fmt.Errorf("%w: the binary is stripped; supply its debug file", ErrUnnamed)
)

// WhyUnnamed explains an address for which [Module.Frames] gave nothing. The error matches [ErrUnnamed].
func (m *Module) WhyUnnamed(a Address) error {
	switch {
	case !m.layout.Contains(a):
		return errOutsideCode
	case !m.HasDWARF() && m.with(ContentSymbols) == nil:
		return errStripped
	default:
		return ErrUnnamed
	}
}

package watch

import (
	"errors"
	"time"

	"github.com/fleetprof/fleetprof/ingest/internal/runtimes"
	"github.com/fleetprof/fleetprof/ingest/internal/runtimes/remote"
	"github.com/fleetprof/fleetprof/ingest/internal/transient"
	"github.com/fleetprof/fleetprof/internal/format/safetext"
)

const (
	// startingGrace is how long attaching may fail before that is reported, since a runtime is sampled while it is being loaded.
	startingGrace = 5 * time.Second
	// retryAfter is how long a lasting failure stands.
	retryAfter = time.Minute
	// leastReaderBytes is counted for each reader, besides what it reports. It bounds their number.
	leastReaderBytes = 32 << 10
)

var (
	errPanic      = errors.New("its reader failed")
	errUnreadable = errors.New("its runtime cannot be read")
)

// attachment is one runtime of one process.
type attachment struct {
	Found
	reader runtimes.Reader
	memory *runtimes.Memory

	// failure is the label of its samples, while there is a lasting cause.
	failure string
	// failing is when attaching first failed, and retry when it is next tried.
	failing, retry time.Time
}

func (a *attachment) labelled(cause string) string {
	const maxCauseBytes = 200
	return string(a.Runtime.Language()) + ": " + safetext.Text(cause[:min(len(cause), maxCauseBytes)])
}

func (a *attachment) bytes() int {
	switch reader := a.reader.(type) {
	case nil:
		return 0
	case runtimes.Sizer:
		return leastReaderBytes + reader.Bytes()
	}
	return leastReaderBytes
}

// read appends the frames of a sample that had some age when it was handed over. A panic costs only those.
func (a *attachment) read(dst []runtimes.Frame, p *Process, r *Reading, age time.Duration) (frames []runtimes.Frame) {
	defer func() {
		if recover() != nil {
			frames = dst
			a.giveUp(errPanic, p.watcher.now())
		}
	}()
	if a.reader == nil && !a.attach(p, r) {
		return dst
	}
	a.memory.Allow(runtimes.ReadAllowance)
	r.sample.Age = age + time.Since(r.asked)
	frames, err := a.reader.Read(dst, r.sample)
	if isLasting(err) {
		a.giveUp(err, p.watcher.now())
	}
	return frames[:min(len(frames), runtimes.MaxFrames)]
}

func isLasting(err error) bool {
	return errors.Is(err, runtimes.ErrUnsupported) || errors.Is(err, remote.ErrDenied)
}

func (a *attachment) giveUp(err error, now time.Time) {
	if errors.Is(err, remote.ErrDenied) { // A reader may have added an address.
		err = remote.ErrDenied
	}
	a.reader, a.failure, a.retry = nil, a.labelled(err.Error()), now.Add(retryAfter)
}

// attach tries with each sample at first, and ever less often while the runtime is not ready.
func (a *attachment) attach(p *Process, r *Reading) bool {
	now := p.watcher.now()
	if now.Before(a.retry) {
		return false
	}
	binary, done, err := a.Open()
	if err == nil {
		defer done()
		a.memory = runtimes.NewMemory(&p.source, r.arch.WordBytes())
		a.memory.Allow(runtimes.AttachAllowance)
		a.reader, err = a.Runtime.Attach(&runtimes.Process{Arch: r.arch, Binary: binary, Memory: a.memory})
	}
	if err == nil {
		a.failure, a.failing = "", time.Time{}
		return true
	}
	if a.reader = nil; a.failing.IsZero() {
		a.failing = now
	}
	failed := now.Sub(a.failing)
	switch a.retry = now.Add(min(failed/8, startingGrace)); {
	case isLasting(err):
		a.giveUp(err, now)
	case failed > startingGrace && !errors.Is(err, runtimes.ErrNotReady) && !errors.Is(err, remote.ErrGone) && !transient.Shortage(err):
		a.failure = a.labelled(errUnreadable.Error())
	}
	return false
}

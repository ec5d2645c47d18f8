package watch

import (
	"cmp"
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
	// The time from a failure that is reported to the next try.
	shortestRetry, longestRetry = 100 * time.Millisecond, time.Minute
	// leastReaderBytes is counted for each reader, besides what it reports. It bounds their number.
	leastReaderBytes = 32 << 10
)

var (
	errPanic      = errors.New("its reader failed")
	errUnreadable = errors.New("its runtime cannot be read")
)

// attachment is one runtime of one process.
type attachment struct {
	runtime runtimes.Runtime
	binary  Binary
	reader  runtimes.Reader
	memory  *runtimes.Memory

	// failure is the label of its samples, while there is a lasting cause.
	failure string
	// failing is when the present run of failures began, and retry when attaching is next tried.
	failing, retry time.Time
}

func (a *attachment) labelled(cause string) string {
	const maxCauseBytes = 200
	return string(a.runtime.Language()) + ": " + safetext.Text(cause[:min(len(cause), maxCauseBytes)])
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
			a.fail(errPanic)
		}
	}()
	if a.reader == nil {
		if time.Now().Before(a.retry) || p.spent >= maxReadDebt {
			return dst
		}
		if err := a.attach(p, r); err != nil {
			a.fail(err)
			return dst
		}
	}
	defer a.allow(p, runtimes.ReadAllowance)()
	r.sample.Age = age + time.Since(r.asked)
	frames, err := a.reader.Read(dst, r.sample)
	if errors.Is(err, runtimes.ErrUnsupported) || errors.Is(err, remote.ErrDenied) {
		a.fail(err)
	} else {
		a.failure, a.failing = "", time.Time{}
	}
	return frames[:min(len(frames), runtimes.MaxFrames)]
}

func (a *attachment) attach(p *Process, r *Reading) error {
	names, done, err := a.binary.Open()
	if err != nil {
		return err
	}
	defer done()
	a.memory = runtimes.NewMemory(&p.source, r.arch.WordBytes())
	defer a.allow(p, runtimes.AttachAllowance)()
	if a.reader, err = a.runtime.Attach(&runtimes.Process{Arch: r.arch, Binary: names, Memory: a.memory}); err != nil {
		return cmp.Or(names.Err(), err) // A name that could not be read is not one that this version lacks.
	}
	return nil
}

// allow gives the memory as much of an allowance as the process can afford, and returns a function that charges what was used.
func (a *attachment) allow(p *Process, allowance runtimes.Allowance) (charge func()) {
	allowance.Reads = min(allowance.Reads, maxReadDebt-p.spent)
	a.memory.Allow(allowance)
	return func() { p.spent += allowance.Reads - max(a.memory.Left().Reads, 0) }
}

// fail drops the reader. Attaching is tried again with the next sample at first, and then ever less often.
func (a *attachment) fail(err error) {
	now := time.Now()
	if a.reader = nil; a.failing.IsZero() {
		a.failing = now
	}
	failed := now.Sub(a.failing)
	var cause error
	switch {
	case errors.Is(err, remote.ErrDenied): // A reader may have added an address.
		cause = remote.ErrDenied
	case errors.Is(err, runtimes.ErrUnsupported), errors.Is(err, errPanic):
		cause = err
	case failed > startingGrace && !errors.Is(err, runtimes.ErrNotReady) && !errors.Is(err, remote.ErrGone) && !transient.Shortage(err):
		cause = errUnreadable
	}
	a.failure, a.retry = "", now.Add(min(failed/8, startingGrace))
	if cause != nil && !a.binary.Replaced() { // What was read after an exec says nothing of the program that was sampled.
		a.failure, a.retry = a.labelled(cause.Error()), now.Add(min(failed+shortestRetry, longestRetry))
	}
}

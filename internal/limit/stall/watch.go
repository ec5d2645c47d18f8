// Package stall owns keeping slow clients from holding what others wait for.
//
// A client may be as slow as it likes while there is room for all. Once a request waits
// for a slot, the holder whose client is furthest behind a modest rate is cut off.
package stall

import (
	"context"
	"errors"
	"sync"
	"time"
)

const (
	// A client's lag grows while the server waits for it, and shrinks by byteTime
	// for each byte transferred. At 32 KiB a second it stays level.
	byteTime = time.Second / (32 << 10)
	// tolerance is how far behind a client may be without risk.
	tolerance = 2 * time.Second
)

// ErrCut means that a client was cut off.
var ErrCut = errors.New("the connection was too slow while other requests waited; try again")

// Watch measures how far the client of one request is behind.
type Watch struct {
	interrupt func()

	mutex  sync.Mutex
	behind time.Duration
	// transfers counts the reads and writes under way, and since is when behind was last brought up to date.
	transfers int
	since     time.Time
	cut       bool
}

type watchKey struct{}

// NewWatch returns a watch, and a context by which [Slots] find it. interrupt must end the transfers under way.
func NewWatch(ctx context.Context, interrupt func()) (context.Context, *Watch) {
	w := &Watch{interrupt: interrupt}
	return context.WithValue(ctx, watchKey{}, w), w
}

// Transfer runs a read from the client, or a write to it. prepare may set a deadline: it never undoes an interruption.
func (w *Watch) Transfer(prepare func(), move func() (int, error)) (int, error) {
	if !w.begin(prepare) {
		return 0, ErrCut
	}
	n, err := move()
	w.mutex.Lock()
	defer w.mutex.Unlock()
	w.advance()
	w.transfers, w.behind = w.transfers-1, max(0, w.behind-time.Duration(n)*byteTime)
	if w.cut && err != nil {
		err = ErrCut
	}
	return n, err
}

func (w *Watch) begin(prepare func()) bool {
	w.mutex.Lock()
	defer w.mutex.Unlock()
	if w.advance(); !w.cut {
		w.transfers++
		prepare()
	}
	return !w.cut
}

func (w *Watch) advance() {
	now := time.Now()
	if w.transfers > 0 {
		w.behind += now.Sub(w.since)
	}
	w.since = now
}

// lag is 0 unless the client is being waited for, and has not been cut off yet.
func (w *Watch) lag() time.Duration {
	w.mutex.Lock()
	defer w.mutex.Unlock()
	if w.advance(); w.transfers == 0 || w.cut {
		return 0
	}
	return w.behind
}

func (w *Watch) cutOff() {
	w.mutex.Lock()
	defer w.mutex.Unlock()
	if w.transfers > 0 { // So the request is not over, and its connection serves no other.
		w.cut = true
		w.interrupt()
	}
}

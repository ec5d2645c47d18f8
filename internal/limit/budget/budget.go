// Package budget owns the memory that a server's uploads share. Code that decodes an
// upload charges its request's context first. With any other context, charging does nothing.
//
// Ordinary uploads draw on a common part. One that outgrows it waits for the reserve, which
// one upload has at a time. That one never waits again, so uploads cannot deadlock halfway.
package budget

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"io"
	"sync"
	"time"

	"github.com/fleetprof/fleetprof/internal/limit/stall"
)

var (
	// ErrBusy means that other uploads hold the memory. It is transient.
	ErrBusy = errors.New("other uploads are using the server's memory; try again")
	// ErrTooLarge means that an upload needs more than it can ever have.
	ErrTooLarge = errors.New("the upload is too large")
)

const (
	// The least that leaves room for a few batches, and for one of the largest.
	minCommonBytes  = 32 << 20
	minReserveBytes = 96 << 20
	// smallBytes covers what an SDK or an agent sends. A quarter of the common part is kept for such uploads.
	smallBytes  = 4 << 20
	reserveWait = 15 * time.Second
)

// Refused reports whether an error comes from a charge.
func Refused(err error) bool { return errors.Is(err, ErrBusy) || errors.Is(err, ErrTooLarge) }

// Budget is the memory of all uploads.
type Budget struct {
	commonBytes, reserveBytes int64
	reserve                   *stall.Slots

	mutex sync.Mutex
	drawn int64
}

// New returns the budget of a process that is to stay within memoryBytes.
func New(memoryBytes int64) *Budget {
	return &Budget{commonBytes: max(memoryBytes/8, minCommonBytes), reserveBytes: max(memoryBytes/2, minReserveBytes), reserve: stall.NewSlots(1)}
}

// account is what one upload holds: either all from the common part, or the reserve.
type account struct {
	budget *Budget

	mutex       sync.Mutex
	held        int64
	freeReserve func()
	closed      bool
}

type accountKey struct{}

// Open returns the context of one upload, and the function that gives back all that it was charged.
func (b *Budget) Open(ctx context.Context) (context.Context, func()) {
	a := &account{budget: b}
	return context.WithValue(ctx, accountKey{}, a), func() {
		a.mutex.Lock()
		defer a.mutex.Unlock()
		a.lowerTo(0)
		a.closed = true
	}
}

// draw moves an account's share of the common part from one size to another, if there is room.
func (b *Budget) draw(from, to int64) bool {
	b.mutex.Lock()
	defer b.mutex.Unlock()
	limit := b.commonBytes
	if to > smallBytes {
		limit -= limit / 4
	}
	if to > from && b.drawn+to-from > limit {
		return false
	}
	b.drawn += to - from
	return true
}

// Applies reports whether a context is that of an upload.
func Applies(ctx context.Context) bool { return ctx.Value(accountKey{}) != nil }

// Charge returns nil once the upload may allocate so many more bytes.
func Charge(ctx context.Context, bytes int64) error {
	a, limited := ctx.Value(accountKey{}).(*account)
	if !limited {
		return nil
	}
	a.mutex.Lock()
	defer a.mutex.Unlock()
	b := a.budget
	switch {
	case a.closed:
		return ErrBusy
	case bytes > b.reserveBytes-a.held:
		return fmt.Errorf("%w: reading it takes over %d MiB of memory; send it in smaller parts or with fleetprof send, or raise the server's --memory", ErrTooLarge, b.reserveBytes>>20)
	case a.freeReserve == nil && !b.draw(a.held, a.held+bytes):
		if a.freeReserve = b.reserve.Take(ctx, reserveWait); a.freeReserve == nil {
			return ErrBusy
		}
		b.draw(a.held, 0)
	}
	a.held += bytes
	return nil
}

// Refund gives back bytes that the upload has let go of.
func Refund(ctx context.Context, bytes int64) {
	if a, limited := ctx.Value(accountKey{}).(*account); limited {
		a.mutex.Lock()
		defer a.mutex.Unlock()
		a.lowerTo(max(a.held-bytes, 0))
	}
}

// Scope returns a function that gives back all that is charged until it is called.
func Scope(ctx context.Context) (end func()) {
	a, limited := ctx.Value(accountKey{}).(*account)
	if !limited {
		return func() {}
	}
	a.mutex.Lock()
	defer a.mutex.Unlock()
	before := a.held
	return func() {
		a.mutex.Lock()
		defer a.mutex.Unlock()
		a.lowerTo(min(before, a.held))
	}
}

func (a *account) lowerTo(held int64) {
	if a.freeReserve == nil {
		a.budget.draw(a.held, held)
	} else if held == 0 {
		a.freeReserve()
		a.freeReserve = nil
	}
	a.held = held
}

// piece is the unit in which ReadAll reads. Pieces are used again, so that only the result is garbage.
type piece [32 << 10]byte

var idlePieces = sync.Pool{New: func() any { return new(piece) }}

// ReadAll is [io.ReadAll] that charges for its result as that grows. The caller bounds r.
func ReadAll(ctx context.Context, r io.Reader) ([]byte, error) {
	const size, maxIdlePieces = len(piece{}), 64
	var pieces [][]byte
	defer func() {
		for _, used := range pieces[:min(len(pieces), maxIdlePieces)] {
			idlePieces.Put((*piece)(used[:size]))
		}
		Refund(ctx, int64(size)*int64(len(pieces)))
	}()
	for total := 0; ; {
		if err := Charge(ctx, int64(size)); err != nil {
			return nil, err
		}
		next, filled := idlePieces.Get().(*piece), 0
		var err error
		for n := 0; filled < size && err == nil; filled += n { // io.ReadFull would hide a stream that is cut short.
			n, err = r.Read(next[filled:])
		}
		pieces, total = append(pieces, next[:filled]), total+filled
		if err == io.EOF {
			if err := Charge(ctx, int64(total)); err != nil {
				return nil, err
			}
			return bytes.Join(pieces, nil), nil
		} else if err != nil {
			return nil, err
		}
	}
}

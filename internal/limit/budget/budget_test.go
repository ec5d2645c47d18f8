package budget

import (
	"errors"
	"io"
	"strings"
	"testing"
	"testing/iotest"
	"testing/synctest"
)

func TestLargeUploadsTakeTurnsWhileSmallOnesPass(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		b := New(512 << 20)
		first, endFirst := b.Open(t.Context())
		second, endSecond := b.Open(t.Context())
		small, endSmall := b.Open(t.Context())
		if err := Charge(first, 256<<20); err != nil {
			t.Fatal(err)
		}
		if err := Charge(first, 1); !errors.Is(err, ErrTooLarge) {
			t.Errorf("past the reserve: %v", err)
		}
		if err := errors.Join(Charge(second, 48<<20), Charge(small, smallBytes)); err != nil {
			t.Errorf("beside a large upload: %v", err)
		}
		if err := Charge(second, 1); !errors.Is(err, ErrBusy) {
			t.Errorf("a second large upload: %v", err)
		}
		waited := make(chan error)
		go func() { waited <- Charge(second, 100<<20) }()
		synctest.Wait()
		endFirst()
		if err := <-waited; err != nil {
			t.Errorf("in its turn: %v", err)
		}
		endSecond()
		if endSmall(); b.drawn != 0 {
			t.Errorf("%d bytes were not given back", b.drawn)
		}
	})
}

func TestReadAllKeepsOnlyItsResultCharged(t *testing.T) {
	b, text := New(0), strings.Repeat("0123456789", 300000)
	ctx, end := b.Open(t.Context())
	defer end()
	endScope := Scope(ctx)
	if data, err := ReadAll(ctx, iotest.HalfReader(strings.NewReader(text))); err != nil || string(data) != text || b.drawn != int64(len(text)) {
		t.Errorf("%d bytes, %d charged: %v", len(data), b.drawn, err)
	}
	endScope()
	if _, err := ReadAll(ctx, iotest.ErrReader(io.ErrUnexpectedEOF)); !errors.Is(err, io.ErrUnexpectedEOF) || b.drawn != 0 {
		t.Errorf("%d charged: %v", b.drawn, err)
	}
}

package stall

import (
	"testing"
	"testing/synctest"
	"time"
)

func TestOnlyASlowClientGivesWay(t *testing.T) {
	for bytesPerSecond, givesWay := range map[int]bool{0: true, 100: true, 64 << 10: false} {
		synctest.Test(t, func(t *testing.T) {
			slots, interrupted, ended := NewSlots(1), false, make(chan error)
			ctx, watch := NewWatch(t.Context(), func() { interrupted = true })
			free := slots.Take(ctx, 0)
			go func() {
				var err error
				for i := 0; i < 100 && err == nil; i++ {
					_, err = watch.Transfer(func() {}, func() (int, error) {
						<-time.After(time.Second)
						return bytesPerSecond, nil
					})
				}
				free()
				ended <- err
			}()
			<-time.After(time.Minute) // While no one waits, any client may go on.
			if interrupted {
				t.Error("cut off for no one")
			}
			admitted := slots.Take(t.Context(), 10*time.Second) != nil
			if err := <-ended; admitted != givesWay || (err != nil) != givesWay {
				t.Errorf("at %d bytes a second the next is admitted: %v, and the first ends with %v", bytesPerSecond, admitted, err)
			}
		})
	}
}

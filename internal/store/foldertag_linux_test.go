package store

import (
	"testing"
	"time"
)

func TestAFolderIsNotVouchedForWithinATickOfItsChange(t *testing.T) {
	whole := time.Unix(1_800_000_000, 0)
	fine := whole.Add(4 * time.Millisecond)
	for name, c := range map[string]struct {
		changed time.Time
		since   time.Duration
		want    bool
	}{
		"the same jiffy":         {fine, 9 * time.Millisecond, false},
		"many jiffies later":     {fine, time.Second, true},
		"the same whole second":  {whole, 1005 * time.Millisecond, false},
		"whole seconds later":    {whole, 3 * time.Second, true},
		"the clock was put back": {fine, -time.Hour, false},
	} {
		if got := tickHasPassed(c.changed, c.changed.Add(c.since)); got != c.want {
			t.Errorf("%s: %v", name, got)
		}
	}
}

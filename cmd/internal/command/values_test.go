package command

import (
	"testing"
	"time"
)

func TestSizesAsPeopleWriteThem(t *testing.T) {
	for text, want := range map[string]Size{"512MiB": 512 << 20, "512mi": 512 << 20, " 2 G ": 2 << 30, "1.5GB": 1.5e9, "4096": 4096, "": -1, "-1G": -1, "1,5G": -1, "9999999999T": -1} {
		got := Size(-1)
		if err := got.Set(text); got != want || (err != nil) != (want < 0) {
			t.Errorf("%q gave %d, %v", text, got, err)
		}
	}
}

func TestDurationsAsPeopleWriteThem(t *testing.T) {
	for text, want := range map[string]time.Duration{"200ms": 200 * time.Millisecond, "1H30M": 90 * time.Minute, "30d": 30 * oneDay, "1.5D": 36 * time.Hour, "2w": 14 * oneDay, "30": -1, "-1d": -1, "1h2d": -1, "999999w": -1} {
		got := Duration(-1)
		if err := got.Set(text); got != Duration(want) || (err != nil) != (want < 0) {
			t.Errorf("%q gave %v, %v", text, time.Duration(got), err)
		}
	}
}

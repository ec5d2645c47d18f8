package cli

import (
	"testing"
	"time"
)

func TestTimesOfDayAsPeopleWriteThem(t *testing.T) {
	for text, want := range map[string]time.Duration{"02:00": 2 * time.Hour, "2:30": 150 * time.Minute, "23:59:59": 24*time.Hour - time.Second} {
		if got, err := parseTimeOfDay(text); got != want || err != nil {
			t.Errorf("%q gave %v, %v", text, got, err)
		}
	}
}

package command

import (
	"errors"
	"math"
	"strconv"
	"strings"
	"time"
)

// Duration is a flag for a duration that may also be written in days or weeks, as 30d.
type Duration time.Duration

const oneDay = 24 * time.Hour

// Set reads the flag.
func (d *Duration) Set(text string) error {
	text = strings.ToLower(strings.TrimSpace(text))
	hours := time.Duration(1)
	for suffix, length := range map[string]time.Duration{"d": 24, "w": 7 * 24} {
		if number, found := strings.CutSuffix(text, suffix); found && !strings.ContainsAny(number, "hms") {
			text, hours = number+"h", length
		}
	}
	duration, err := time.ParseDuration(text)
	if err != nil || duration < 0 || duration > math.MaxInt64/hours {
		return errors.New("write a duration such as 90s, 5m, 12h or 30d")
	}
	*d = Duration(duration * hours)
	return nil
}

func (d *Duration) String() string {
	switch duration := time.Duration(*d); {
	case duration == 0:
		return "0"
	case duration%oneDay == 0:
		return strconv.Itoa(int(duration/oneDay)) + "d"
	default:
		return duration.String()
	}
}

// Type names the value in help.
func (*Duration) Type() string { return "DURATION" }

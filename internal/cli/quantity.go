package cli

import (
	"errors"
	"math"
	"strconv"
	"strings"
	"time"

	"github.com/fleetprof/fleetprof/internal/command"
)

type byteSize = command.Size

// span is a flag for a duration that may also be written in days or weeks, as 30d.
type span time.Duration

const oneDay = 24 * time.Hour

func (s *span) Set(text string) error {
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
	*s = span(duration * hours)
	return nil
}

func (s *span) String() string {
	switch duration := time.Duration(*s); {
	case duration == 0:
		return "0"
	case duration%oneDay == 0:
		return strconv.Itoa(int(duration/oneDay)) + "d"
	default:
		return duration.String()
	}
}

func (*span) Type() string { return "DURATION" }

package cli

import (
	"errors"
	"math"
	"regexp"
	"strconv"
	"strings"
	"time"
)

// byteSize is a flag such as 512MiB or 2G.
type byteSize int64

var sizePattern = regexp.MustCompile(`^(\d+(?:\.\d+)?) ?([kmgt]?)(i?b?)$`)

func (s *byteSize) Set(text string) error {
	parts := sizePattern.FindStringSubmatch(strings.ToLower(strings.TrimSpace(text)))
	if parts == nil {
		return errors.New("write a size such as 512MiB or 2GiB")
	}
	number, _ := strconv.ParseFloat(parts[1], 64)
	base := 1024.0
	if parts[3] == "b" {
		base = 1000
	}
	if parts[2] != "" {
		number *= math.Pow(base, float64(strings.Index("kmgt", parts[2])+1))
	}
	if number >= math.MaxInt64 {
		return errors.New("the size is too large")
	}
	*s = byteSize(number)
	return nil
}

func (s *byteSize) String() string {
	size, units := int64(*s), []string{"", "KiB", "MiB", "GiB", "TiB"}
	for size != 0 && size%1024 == 0 && len(units) > 1 {
		size, units = size/1024, units[1:]
	}
	return strconv.FormatInt(size, 10) + units[0]
}

func (*byteSize) Type() string { return "SIZE" }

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

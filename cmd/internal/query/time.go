package query

import (
	"errors"
	"fmt"
	"regexp"
	"strconv"
	"strings"
	"time"
)

const (
	day  = 24 * time.Hour
	week = 7 * day
	// maxAgo keeps a duration far from overflow.
	maxAgo = 200 * 365 * day
)

var (
	absoluteTime = regexp.MustCompile(`^(\d{4})[-/.](\d\d?)[-/.](\d\d?)` + // year, month and day
		`(?:[t_ ](\d\d?):(\d\d)(?::(\d\d(?:[.,]\d+)?))?)?` + // hour, minute and second
		`(?: ?(?:z|utc|gmt)| ?([-+ ])(\d\d):?(\d\d)?(?: utc)?)?$`) // UTC, or the zone's sign, hours and minutes
	unixTime     = regexp.MustCompile(`^\d{9,10}(\.\d+)?$|^\d{12,13}$`)
	durationPart = regexp.MustCompile(`^(\d+(?:\.\d+)?) ?([a-z]+) ?`)
	capitalM     = regexp.MustCompile(`\d ?M(\b|\d)`)
	yearLast     = regexp.MustCompile(`^\d\d?[-/.]\d\d?[-/.]\d\d`)
)

// ParseTime reads a time as people type it: RFC 3339 or the first part of it,
// Unix seconds or milliseconds, now, today, yesterday, or a time ago such as
// now-6h, 6h or "2 days ago". A time with no zone is UTC, as the store's dates are.
func ParseTime(text string, now time.Time) (time.Time, error) {
	parsed, err := parseTime(strings.Join(strings.Fields(strings.ToLower(text)), " "), now.UTC().Truncate(time.Second))
	if capitalM.MatchString(text) {
		err = errors.New("the unit M could be minutes or months, so use m or d")
	}
	if err != nil {
		return parsed, fmt.Errorf("time %.60q: %w; write it like 2026-03-01, 2026-03-01T14:30:00Z or now-6h", text, err)
	}
	return parsed.UTC(), nil
}

func parseTime(text string, now time.Time) (time.Time, error) {
	if parts := absoluteTime.FindStringSubmatch(text); parts != nil {
		return parseAbsolute(parts[1:])
	}
	if unixTime.MatchString(text) {
		number, err := strconv.ParseFloat(text, 64)
		if number < 1e11 {
			number *= 1000
		}
		return time.UnixMilli(int64(number)), err
	}
	if yearLast.MatchString(text) {
		return now, errors.New("the year must come first, since day and month could be either way round")
	}
	for word, moment := range map[string]time.Time{"now": now, "today": now.Truncate(day), "yesterday": now.Truncate(day).Add(-day)} {
		if rest, found := strings.CutPrefix(text, word); found {
			return shift(moment, rest)
		}
	}
	return shift(now, "-"+strings.TrimPrefix(strings.TrimSuffix(text, " ago"), "-"))
}

func parseAbsolute(parts []string) (time.Time, error) {
	two := func(digits string) string {
		whole, _, _ := strings.Cut(strings.ReplaceAll(digits, ",", "."), ".")
		return "00"[len(whole):] + digits
	}
	// An unescaped plus sign in a URL arrives as a space.
	sign := "+"
	if parts[6] == "-" {
		sign = "-"
	}
	parsed, err := time.Parse(time.RFC3339, fmt.Sprintf("%s-%s-%sT%s:%s:%s%s%s:%s",
		parts[0], two(parts[1]), two(parts[2]), two(parts[3]), two(parts[4]), two(parts[5]), sign, two(parts[7]), two(parts[8])))
	if fault, ok := errors.AsType[*time.ParseError](err); ok && fault.Message != "" {
		err = errors.New(strings.TrimPrefix(fault.Message, ": "))
	}
	if err == nil && parsed.Year() < 1900 {
		err = errors.New("year out of range")
	}
	return parsed, err
}

// shift moves a moment by an offset such as "-1d12h".
func shift(moment time.Time, offset string) (time.Time, error) {
	if offset == "" {
		return moment, nil
	}
	rest, back := strings.CutPrefix(strings.TrimSpace(offset), "-")
	if !back && !strings.ContainsAny(offset[:1], "+ ") {
		return moment, fmt.Errorf("expected - or + before %q", offset)
	}
	duration, err := parseDuration(strings.TrimSpace(strings.TrimPrefix(rest, "+")))
	if back {
		duration = -duration
	}
	return moment.Add(duration), err
}

func parseDuration(text string) (time.Duration, error) {
	var total float64
	for more := true; more; more = text != "" {
		part := durationPart.FindStringSubmatch(text)
		if part == nil {
			return 0, fmt.Errorf("%.40q is neither a date nor a number with a unit", text)
		}
		unit := durationUnit(part[2])
		if unit == 0 {
			return 0, fmt.Errorf("%.40q is not one of the units s, m, h, d, w and y", part[2])
		}
		number, _ := strconv.ParseFloat(part[1], 64) // Too many digits give infinity.
		if total += number * float64(unit); total > float64(maxAgo) {
			return 0, errors.New("it is over 200 years away")
		}
		text = text[len(part[0]):]
	}
	return time.Duration(total), nil
}

func durationUnit(name string) time.Duration {
	switch name {
	case "s", "sec", "secs", "second", "seconds":
		return time.Second
	case "m", "min", "mins", "minute", "minutes":
		return time.Minute
	case "h", "hr", "hrs", "hour", "hours":
		return time.Hour
	case "d", "day", "days":
		return day
	case "w", "week", "weeks":
		return week
	case "y", "year", "years":
		return 365 * day
	}
	return 0
}

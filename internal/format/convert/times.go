package convert

import (
	"math"
	"time"
)

var (
	// earliestTime is before any profile. What is earlier counts from boot, or in another unit.
	earliestTime = time.Date(2000, 1, 1, 0, 0, 0, 0, time.UTC)
	// earliestMisscaled is before the SDKs that mistook the unit. A later bound leaves fewer uptimes that look like dates.
	earliestMisscaled = time.Date(2018, 1, 1, 0, 0, 0, 0, time.UTC)
)

// Believable returns a profile's time if it is plausible, and else fallback with a warning.
// The zero time means that the profile states none.
func (t *Target) Believable(when, fallback time.Time) time.Time {
	if when.IsZero() {
		return fallback
	}
	if when.Before(earliestTime) {
		t.warn("it is dated before %d, so the time of its file or upload is used; check the clock of its host", earliestTime.Year())
		return fallback
	}
	return when
}

// timeOf reads what should be nanoseconds since 1970. Zero gives fallback.
func (t *Target) timeOf(nanos int64, fallback time.Time) time.Time {
	if nanos <= 0 {
		return fallback
	}
	for _, unit := range []string{"microseconds", "milliseconds", "seconds"} {
		if nanos > math.MaxInt64/nanosPer[unit] {
			break
		}
		if when := time.Unix(0, nanos*nanosPer[unit]); when.After(earliestMisscaled) && time.Until(when) < 24*time.Hour {
			t.warn("its time is in %s where nanoseconds belong, and was read as such", unit)
			return when
		}
	}
	return t.Believable(time.Unix(0, nanos), fallback)
}

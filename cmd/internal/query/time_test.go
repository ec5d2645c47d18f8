package query

import (
	"net/url"
	"strings"
	"testing"
	"time"
)

var testNow = time.Date(2026, time.March, 10, 15, 4, 5, 999, time.FixedZone("", 3600))

func TestTimesAsPeopleTypeThem(t *testing.T) {
	for want, spellings := range map[string][]string{
		"2026-03-01T00:00:00Z": {"2026-03-01", " 2026/3/1 ", "2026.03.01", "2026-03-01Z", "1772323200", "1772323200000"},
		"2026-03-01T14:30:00Z": {
			"2026-03-01T14:30:00Z", "2026-03-01t14:30z", "2026-03-01 14:30", "2026-03-01\u00a014:30:00 UTC", "2026-03-01T15:30:00+01:00",
			"2026-03-01T15:30:00 01:00", "2026-03-01 9:30-0500", "2026-03-01 14:30:00+00", "2026-03-01 14:30:00 +0000 UTC",
		},
		"2026-03-01T14:30:00.25Z": {"2026-03-01T14:30:00.250Z", "2026-03-01T14:30:00,25Z"},
		"2026-03-10T14:04:05Z":    {"now", "NOW"},
		"2026-03-10T08:04:05Z":    {"now-6h", "now - 6 hours", "6h", "-6h", "6 hours ago", "now-360m", "now-0.25d"},
		"2026-03-09T02:04:05Z":    {"now-1d12h", "1 day 12 hours ago"},
		"2026-03-10T15:04:05Z":    {"now+1h", "now 1h"},
		"2026-03-09T09:00:00Z":    {"yesterday+9h", "Today-15h"},
	} {
		for _, text := range spellings {
			if got, err := ParseTime(text, testNow); err != nil || got.Format(time.RFC3339Nano) != want {
				t.Errorf("%q gave %v, %v; want %s", text, got, err, want)
			}
		}
	}
}

func TestBadParametersSayWhichAndWhy(t *testing.T) {
	for parameters, want := range map[string]string{
		"from=01/02/2026":                  "from: time \"01/02/2026\": the year must come first",
		"to=2026-02-30":                    "day out of range",
		"to=2026-02-03T25:00":              "hour out of range",
		"to=0001-01-01":                    "year out of range",
		"from=now-6":                       `"6" is neither a date nor a number with a unit`,
		"from=now-6parsecs":                `"parsecs" is not one of the units`,
		"from=now-1M":                      "M could be minutes or months",
		"from=nowish":                      `expected - or + before "ish"`,
		"from=now-999999999999999y":        "over 200 years",
		"from=2026-03-01&to=2026-03-01":    "a date means its first moment",
		"from=now-1d&base-to=now-7d":       "base-to: 2026-03-03T14:04:05Z is not after base-from",
		"base-select=a%3D%3Db":             "base-select: selector \"a==b\", column 3",
		"format=png":                       "not one of top, folded, pprof, svg, arrow",
		"limit=-1":                         "limit:",
		"focus-regexp=(":                   "focus-regexp:",
		"select=a%3Db&select=c%3Dd":        "more than once",
		"group-by=a,b,c,d,e,f,g,h,i,j,k,l": "more than 8",
	} {
		values, _ := url.ParseQuery(parameters)
		if _, err := Parse(values, testNow); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("%s gave %v, want %q", parameters, err, want)
		}
	}
}

func FuzzParseTime(f *testing.F) {
	for _, seed := range []string{"2026-03-01T15:30:00.5+01:00", "now-1d12h", "2 weeks ago", "1772323200.5"} {
		f.Add(seed)
	}
	f.Fuzz(func(t *testing.T, text string) {
		parsed, err := ParseTime(text, testNow)
		if err != nil || parsed.Year() < 1900 || parsed.Year() > 9999 {
			return
		}
		if again, err := ParseTime(parsed.Format(time.RFC3339Nano), testNow); err != nil || !again.Equal(parsed) {
			t.Errorf("%q gave %v, which reads back as %v, %v", text, parsed, again, err)
		}
	})
}

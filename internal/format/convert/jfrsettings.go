package convert

import (
	"cmp"
	"slices"
	"sort"
	"strconv"
	"strings"
	"time"

	"github.com/fleetprof/fleetprof/internal/format/jfr"
	"github.com/fleetprof/fleetprof/internal/format/safetext"
)

// The samplers' own defaults. async-profiler states an interval of 0 for them.
const (
	jdkDefaultPeriod = int64(20 * time.Millisecond)
	asyncCPUPeriod   = int64(10 * time.Millisecond)
	asyncWallPeriod  = int64(50 * time.Millisecond)
)

// jfrSettings says how a recording was sampled.
type jfrSettings struct {
	// periods are the JDK's, in order of time. They change when another recording starts in the same JVM.
	periods []periodChange

	// async says that async-profiler wrote the chunk. The rest are its options of the same names.
	async, hasWall bool
	event          string
	interval, wall int64
}

type periodChange struct{ ticks, nanos int64 }

func (s *jfrSettings) onlyWall() bool { return s.event == "wall" || s.event == "" && s.hasWall }

func (s *jfrSettings) samplesCPU() bool {
	return slices.Contains([]string{"", "cpu", "itimer", "ctimer", "cpu-clock", "task-clock"}, s.event)
}

// survey reads what the samples of a chunk depend on, which may come after them.
// A chunk without settings keeps those before it, since async-profiler writes them only in its first.
func (r *jfrReader) survey() error {
	const changeMemory = 48
	var s jfrSettings
	err := r.chunk.Events(func(event jfr.Value) error {
		r.hasCPUTimeEvent = r.hasCPUTimeEvent || event.Type() == "jdk.CPUTimeSample"
		if event.Type() != "jdk.ActiveSetting" {
			return nil
		}
		value := event.Field("value").Text()
		switch of, name := r.chunk.TypeName(event.Field("id").Int()), event.Field("name").Text(); {
		case of == "jdk.ActiveRecording" && name == "event":
			s.async, s.event = true, safetext.Text(value)
		case of != "jdk.ExecutionSample":
		case name == "interval":
			s.async, s.interval = true, settingNumber(value)
		case name == "wall":
			s.async, s.hasWall, s.wall = true, true, settingNumber(value)
		case name == "period" && settingNanos(value) > 0:
			s.periods = append(s.periods, periodChange{event.Field("startTime").Int(), settingNanos(value)})
			return r.reserve(changeMemory)
		}
		return nil
	})
	if s.async || len(s.periods) > 0 {
		slices.SortStableFunc(s.periods, func(a, b periodChange) int { return cmp.Compare(a.ticks, b.ticks) })
		r.settings = s
	}
	return err
}

// settingNumber returns 0 for a text that is no positive number.
func settingNumber(text string) int64 {
	n, err := strconv.ParseUint(strings.TrimSpace(text), 10, 63)
	if err != nil {
		return 0
	}
	return int64(n)
}

// settingNanos reads a period such as "20 ms". The JDK samples at whole milliseconds, and at most once in each.
func settingNanos(text string) int64 {
	number := strings.TrimRight(text, "nmushd ")
	unit := strings.TrimSpace(text[len(number):])
	scale := cmp.Or(NanosPer(unit), int64(map[string]time.Duration{"m": time.Minute, "h": time.Hour, "d": 24 * time.Hour}[unit]))
	nanos := time.Duration(Scaled(settingNumber(number), scale))
	if nanos == 0 {
		return 0
	}
	return int64(max(nanos.Truncate(time.Millisecond), time.Millisecond))
}

// jdkPeriod returns the period of the JDK's sampler at a time.
func (r *jfrReader) jdkPeriod(ticks int64) int64 {
	periods := r.settings.periods
	if len(periods) == 0 {
		return r.unstatedPeriod(jdkDefaultPeriod)
	}
	later := sort.Search(len(periods), func(i int) bool { return periods[i].ticks > ticks })
	return periods[max(later-1, 0)].nanos
}

func (r *jfrReader) unstatedPeriod(usual int64) int64 {
	if r.upload.Period == 0 && !r.guessedPeriod {
		r.guessedPeriod = true
		r.warn("it does not state its period, so each sample counts as %v; enable the event jdk.ActiveSetting", time.Duration(usual))
	}
	return cmp.Or(r.upload.Period, usual)
}

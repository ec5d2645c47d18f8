package procfs

import (
	"maps"
	"strings"
	"testing"
	"time"
)

func FuzzCPUTimes(f *testing.F) {
	// CPU 1 is offline, and CPU 2 has been busy for more ticks than 32 bits hold.
	const host = "cpu  9 9 9 9 9 9 9 9 9 9\ncpu0 100 20 300 4 5 6 7 8 10 0\ncpu2 5000000000 0 0 0 0 0 0 0 0 0\nintr 1\n"
	want := map[int]CPUTime{0: {1100 * time.Millisecond, 3100 * time.Millisecond}, 2: {User: 5e7 * time.Second}}
	if got := parseCPUTimes(host); !maps.Equal(got, want) {
		f.Errorf("got %v, want %v", got, want)
	}
	process := "7 (a) b) R 3 0 0 0 0 0 0 0 0 0 200 300 9 9 0 0 1 0 500" + strings.Repeat(" 0", 20) + " 100 0\n"
	if got, want := parseLife(process), (Life{3, 5 * time.Second, CPUTime{time.Second, 4 * time.Second}}); got != want {
		f.Errorf("got %v, want %v", got, want)
	}
	const cgroup = "usage_usec 3000\nuser_usec 1000\nsystem_usec 2000\n"
	if got, want := parseCgroupTime(cgroup), (CPUTime{time.Millisecond, 2 * time.Millisecond}); got != want {
		f.Errorf("got %v, want %v", got, want)
	}
	f.Add(host)
	f.Add(process)
	f.Add(cgroup)
	f.Fuzz(func(t *testing.T, text string) {
		parseLife(text)
		parseCgroupTime(text)
		if n := len(parseCPUTimes(text)); n > strings.Count(text, "cpu") {
			t.Errorf("%d CPUs", n)
		}
	})
}

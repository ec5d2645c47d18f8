package procfs

import (
	"os"
	"strconv"
	"strings"
	"time"
)

// tick is USER_HZ, the unit of times in /proc on all our architectures.
const tick = 10 * time.Millisecond

// CPUTime is time spent running tasks, and so neither idle, stolen, nor in interrupts.
type CPUTime struct{ User, System time.Duration }

// CPUTimes returns how long each online CPU has been busy. A guest's time counts as the kernel's.
func CPUTimes() (map[int]CPUTime, error) {
	text, err := os.ReadFile("/proc/stat")
	return parseCPUTimes(string(text)), err
}

func parseCPUTimes(text string) map[int]CPUTime {
	times := map[int]CPUTime{}
	for line := range strings.Lines(text) {
		rest, ok := strings.CutPrefix(line, "cpu")
		if !ok {
			break
		}
		// NUMBER USER NICE SYSTEM IDLE IOWAIT IRQ SOFTIRQ STEAL GUEST GUEST-NICE
		fields := strings.Fields(rest)
		if len(fields) < 11 || rest[0] == ' ' {
			continue
		}
		if cpu, err := strconv.Atoi(fields[0]); err == nil {
			guest := ticks(fields[9]) + ticks(fields[10])
			times[cpu] = CPUTime{User: ticks(fields[1]) + ticks(fields[2]) - guest, System: ticks(fields[3]) + guest}
		}
	}
	return times
}

func ticks(text string) time.Duration {
	n, _ := strconv.ParseInt(text, 10, 64)
	return time.Duration(n) * tick
}

// Life is one process among those that have had its ID.
type Life struct {
	Parent int
	// Started counts from boot.
	Started time.Duration
	// CPUTime sums its threads, without its children.
	CPUTime
}

// LifeOf describes the process that has an ID.
func LifeOf(pid int) (Life, error) {
	text, err := os.ReadFile(Folder(pid) + "stat")
	return parseLife(string(text)), err
}

func parseLife(text string) Life {
	// The name may hold spaces and brackets. The first field after it is number 3 in proc_pid_stat(5).
	fields := strings.Fields(text[strings.LastIndexByte(text, ')')+1:])
	if len(fields) <= 43-3 {
		return Life{}
	}
	parent, _ := strconv.Atoi(fields[4-3])
	guest := ticks(fields[43-3])
	return Life{Parent: parent, Started: ticks(fields[22-3]), CPUTime: CPUTime{User: ticks(fields[14-3]) - guest, System: ticks(fields[15-3]) + guest}}
}

// CgroupTime returns how long the tasks in and below a folder of cgroup version 2 have run.
func CgroupTime(folder string) (CPUTime, error) {
	text, err := os.ReadFile(folder + "/cpu.stat")
	return parseCgroupTime(string(text)), err
}

func parseCgroupTime(text string) (t CPUTime) {
	for line := range strings.Lines(text) {
		key, value, _ := strings.Cut(strings.TrimSpace(line), " ")
		switch micros, _ := strconv.ParseInt(value, 10, 64); key {
		case "user_usec":
			t.User = time.Duration(micros) * time.Microsecond
		case "system_usec":
			t.System = time.Duration(micros) * time.Microsecond
		}
	}
	return t
}

package probe

import (
	"math/rand/v2"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"time"

	"golang.org/x/sys/unix"

	"github.com/fleetprof/fleetprof/ingest/internal/perfevent"
	"github.com/fleetprof/fleetprof/ingest/internal/procfs"
	"github.com/fleetprof/fleetprof/ingest/internal/transient"
)

// SwitchEvent names the events that sample context switches for Config.OffCPU.
const SwitchEvent = "off-cpu"

const (
	// minSwitchSamples is the least number of switches a second and CPU that may be sampled.
	minSwitchSamples = 200
	// paceEvery is how often the period is chosen, unless a burst calls for it sooner.
	paceEvery = 250 * time.Millisecond
	// switchRing holds the records of a quarter of a second, at 100,000 switches a second on its CPU.
	switchRing = 2 << 20
)

// switchPeriods each have an event, and one of them is enabled. The period of
// an event cannot be changed in the threads that have inherited it, but they do heed enabling.
var switchPeriods = [...]uint64{1, 7, 31, 127, 509, 2039}

// pace is the choice among switchPeriods.
type pace struct {
	chosen   int
	switches int
	since    time.Time
}

func switchSpecs() (specs []*spec) {
	for _, period := range switchPeriods {
		attr := unix.PerfEventAttr{Type: unix.PERF_TYPE_SOFTWARE, Config: unix.PERF_COUNT_SW_CONTEXT_SWITCHES, Sample: period}
		specs = append(specs, &spec{name: SwitchEvent, attr: attr, refusals: map[int]error{}})
	}
	return specs
}

// openSwitches samples switches into rings of their own, so that a burst of them crowds out no other record.
// A switch happens in the kernel, so only those who may sample that get any.
func (p *Probe) openSwitches() (err error) {
	if !p.config.OffCPU || p.UserOnly {
		return nil
	}
	config := p.config
	config.OffCPU, config.Frequency = false, max(2*config.Frequency, minSwitchSamples)
	p.switches, err = open(config, &pace{since: time.Now()}, p.wake)
	return err
}

// onlySamples drops the reports of lost samples of switches. Those cost no time, which the records of switches give.
func onlySamples(take func(*perfevent.Event, perfevent.Record)) func(*perfevent.Event, perfevent.Record) {
	return func(event *perfevent.Event, r perfevent.Record) {
		if r.Type() == perfevent.RecordSample {
			take(event, r)
		}
	}
}

// PaceSwitches is told how many switches have been read since the last call, and keeps the samples of them within their budget.
func (p *Probe) PaceSwitches(switches int) {
	s := p.switches
	if s == nil {
		return
	}
	s.pace.switches += switches
	passed, budget, count := time.Since(s.pace.since), float64(s.config.Frequency*len(s.rings)), float64(s.pace.switches)
	if passed < paceEvery && count/float64(switchPeriods[s.pace.chosen]) < 2*budget*paceEvery.Seconds() {
		return
	}
	old, next := s.pace.chosen, choosePeriod(count/passed.Seconds()/budget)
	if *s.pace = (pace{chosen: next, since: time.Now()}); next != old {
		s.control(&s.specs[old].event, unix.PERF_EVENT_IOC_DISABLE)
		s.control(&s.specs[next].event, unix.PERF_EVENT_IOC_ENABLE)
	}
}

// choosePeriod returns the index of a period that is long enough. It takes one of two by
// chance, since a counter that never paused could keep in step with a program's loop.
func choosePeriod(least float64) int {
	i := slices.IndexFunc(switchPeriods[:len(switchPeriods)-1], func(period uint64) bool { return float64(period) >= least })
	if i < 0 {
		i = len(switchPeriods) - 2
	}
	if i > 0 && rand.N(3) == 0 || least > float64(switchPeriods[i]) && rand.N(8) != 0 {
		i++
	}
	return i
}

func (p *Probe) control(event *perfevent.Event, request uint) {
	for _, r := range p.rings {
		for _, fd := range r.byEvent[event] {
			_ = unix.IoctlSetInt(fd, request, 0) // It fails only for a bad descriptor.
		}
	}
}

// Threads lists the threads that are sampled. It may be called while the probe is read.
func (p *Probe) Threads() (tids []int, err error) {
	if p.cgroupPath != "" {
		err = filepath.WalkDir(p.cgroupPath+"/", func(path string, entry os.DirEntry, err error) error {
			if err != nil || entry.Name() != "cgroup.threads" && entry.Name() != "tasks" || entry.IsDir() {
				return transient.Only(err)
			}
			text, err := os.ReadFile(path)
			for field := range strings.FieldsSeq(string(text)) {
				if tid, _ := strconv.Atoi(field); tid != 0 {
					tids = append(tids, tid)
				}
			}
			return transient.Only(err)
		})
		return tids, err
	}
	if p.config.PID != 0 {
		threads, err := p.threads()
		for _, t := range threads {
			tids = append(tids, t.tid)
		}
		return tids, err
	}
	pids, err := procfs.Processes()
	for _, pid := range pids {
		threads, err := procfs.Threads(pid)
		if err != nil {
			return nil, err
		}
		tids = append(tids, threads...)
	}
	return tids, err
}

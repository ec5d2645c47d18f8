package detect_test

import (
	"flag"
	"fmt"
	"testing"
	"time"

	"github.com/fleetprof/fleetprof/internal/archive/regression/detect"
	"github.com/fleetprof/fleetprof/internal/testkit/simfleet"
)

var (
	days      = flag.Int("days", 1, "simulated days of 8 services, for each kind of fleet")
	firstSeed = flag.Uint64("seed", 1, "seed of the first service")
)

const (
	services = 8
	step     = 0.0015
	// chance is a service's part of what a search allows.
	chance = 0.01 / services
)

var fleets = []struct {
	name string
	simfleet.Options
	// least is a floor under the part of the steps that is found; docs/regressions.md has the figures.
	least float64
}{
	{"at-once", simfleet.Options{Rate: 20000}, 0.7},
	{"no-labels", simfleet.Options{Rate: 20000, NoReleases: true}, 0.5},
	{"rollout", simfleet.Options{Rate: 20000, RolloutHours: 3}, 0.5},
	{"rollout-no-labels", simfleet.Options{Rate: 20000, RolloutHours: 1, NoReleases: true}, 0},
	{"new-hosts", simfleet.Options{Rate: 20000, RolloutHours: 0.5, NewHosts: true}, 0},
	{"sparse", simfleet.Options{Rate: 2000}, 0},
	{"dense", simfleet.Options{Rate: 500000, NoReleases: true}, 0.7},
}

// allowedAlarms is one in fifty days. A harmless release that rolls out slowly is known to raise more, and is held to one a day.
func allowedAlarms(options simfleet.Options) int {
	if options.RolloutHours >= 1 {
		return *days
	}
	return *days / 50
}

func describe(s detect.Step) string {
	return fmt.Sprintf("%s at %s (base %q), from %.3f%% to %.3f%% ±%.3f", s.Function, s.At.Format("15:04"), s.Base, 100*s.Before, 100*s.After, 196*s.StandardError)
}

// eachService searches the simulated services of a kind of fleet.
func eachService(t *testing.T, options simfleet.Options, visit func(uint64, *simfleet.Service, []detect.Step)) {
	t.Helper()
	for i := range *days * services {
		options.Seed, options.Days = *firstSeed+uint64(i), 1
		service := simfleet.Simulate(options)
		steps, err := detect.OverTime(t.Context(), &service.Counts, chance)
		if err != nil {
			t.Fatal(err)
		}
		visit(options.Seed, service, steps)
	}
}

func TestHarmlessDaysRaiseNoAlarm(t *testing.T) {
	for _, fleet := range fleets {
		t.Run(fleet.name, func(t *testing.T) {
			alarms := 0
			eachService(t, fleet.Options, func(seed uint64, _ *simfleet.Service, steps []detect.Step) {
				for _, alarm := range steps {
					alarms++
					t.Logf("seed %d: %s", seed, describe(alarm))
				}
			})
			if t.Logf("%d alarms in %d days", alarms, *days); alarms > allowedAlarms(fleet.Options) {
				t.Fail()
			}
		})
	}
}

func TestSmallStepIsFoundAndBlamedOnce(t *testing.T) {
	for _, fleet := range fleets {
		t.Run(fleet.name, func(t *testing.T) {
			var found, covered, others int
			fleet.Step = step
			eachService(t, fleet.Options, func(seed uint64, service *simfleet.Service, steps []detect.Step) {
				for _, s := range steps {
					if s.Function != service.Culprit || s.At.Sub(service.At).Abs() > time.Hour {
						others++
						t.Logf("seed %d: want %s at %s, got %s", seed, service.Culprit, service.At.Format("15:04"), describe(s))
						continue
					}
					if found++; max(s.After-s.Before-step, step-s.After+s.Before) < 1.96*s.StandardError {
						covered++
					}
				}
			})
			all := *days * services
			t.Logf("found %d of %d, %d of them with the true size in the interval; %d other findings", found, all, covered, others)
			if float64(found) < fleet.least*float64(all) || others > all/20+2*allowedAlarms(fleet.Options) {
				t.Fail()
			}
		})
	}
}

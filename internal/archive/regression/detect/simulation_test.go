package detect_test

import (
	"flag"
	"fmt"
	"math"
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
	// leastClarity is the score that this chance asks of one test among 80 functions and 96 times.
	leastClarity = 5.1
)

type fleet struct {
	name     string
	simulate func(simfleet.Options) *simfleet.Service
	simfleet.Options
	// least is a floor under the part of the steps that is found; docs/regressions.md has the figures.
	least float64
}

var fleets = []fleet{
	{"at-once", simfleet.Simulate, simfleet.Options{Rate: 20000}, 0.85},
	{"no-labels", simfleet.Simulate, simfleet.Options{Rate: 20000, NoReleases: true}, 0.85},
	{"dense", simfleet.Simulate, simfleet.Options{Rate: 500000, NoReleases: true}, 0.95},
	{"sparse", simfleet.Simulate, simfleet.Options{Rate: 2000}, 0.7},
	{"rollout", simfleet.Simulate, simfleet.Options{Rate: 20000, RolloutHours: 3}, 0.85},
	{"rollout-no-labels", simfleet.Simulate, simfleet.Options{Rate: 20000, RolloutHours: 1, NoReleases: true}, 0.75},
	{"new-hosts", simfleet.Simulate, simfleet.Options{Rate: 20000, RolloutHours: 0.5, NewHosts: true}, 0},
	{"uploads", simfleet.SimulateUploads, simfleet.Options{Rate: 20000}, 0.6},
	{"uploads-two-days", simfleet.SimulateUploads, simfleet.Options{Rate: 20000, Days: 2}, 0.6},
}

func describe(s detect.Step) string {
	return fmt.Sprintf("%s at %s (base %q), from %.3f%% to %.3f%% ±%.3f", s.Function, s.At.Format("15:04"), s.Base, 100*s.Before, 100*s.After, 196*s.StandardError)
}

// eachService searches the simulated services of a kind of fleet.
func eachService(t *testing.T, of fleet, visit func(uint64, *simfleet.Service, []detect.Step)) {
	t.Helper()
	for i := range *days * services {
		of.Seed, of.Days = *firstSeed+uint64(i), max(of.Days, 1)
		service := of.simulate(of.Options)
		steps, err := detect.OverTime(t.Context(), &service.Counts, chance)
		if err != nil {
			t.Fatal(err)
		}
		visit(of.Seed, service, steps)
	}
}

func TestHarmlessDaysRaiseNoAlarm(t *testing.T) {
	for _, fleet := range fleets {
		t.Run(fleet.name, func(t *testing.T) {
			alarms := 0
			eachService(t, fleet, func(seed uint64, _ *simfleet.Service, steps []detect.Step) {
				for _, alarm := range steps {
					alarms++
					t.Logf("seed %d: %s", seed, describe(alarm))
				}
			})
			if t.Logf("%d alarms in %d days", alarms, *days); alarms > *days/50 {
				t.Fail()
			}
		})
	}
}

func TestSmallStepIsFoundAndBlamedOnce(t *testing.T) {
	for _, fleet := range fleets {
		t.Run(fleet.name, func(t *testing.T) {
			var found, covered, others, visible int
			var missed []string
			fleet.Step = step
			eachService(t, fleet, func(seed uint64, service *simfleet.Service, steps []detect.Step) {
				foundBefore := found
				for _, s := range steps {
					if s.Function != service.Culprit || s.At.Sub(service.At).Abs() > time.Hour {
						others++
						t.Logf("seed %d: want %s at %s, got %s", seed, service.Culprit, service.At.Format("15:04"), describe(s))
						continue
					}
					if found++; math.Abs(s.After-s.Before-service.Size) < 1.96*s.StandardError {
						covered++
					}
				}
				if service.Clarity >= leastClarity {
					visible++
				}
				if found == foundBefore {
					missed = append(missed, fmt.Sprintf("%d (%.0f)", seed, service.Clarity))
				}
			})
			all := *days * services
			t.Logf("found %d of %d, and an oracle would find %d; the interval held the size of %d; %d other findings", found, all, visible, covered, others)
			t.Logf("missed seeds, with the oracle's score: %s", missed)
			if float64(found) < fleet.least*float64(all) || others > all/20 || covered < found*4/5 {
				t.Fail()
			}
		})
	}
}

// Package simfleet simulates the counts of a service, with all that a search for regressions must see through.
package simfleet

import (
	"fmt"
	"math"
	"time"

	"github.com/fleetprof/fleetprof/internal/archive/regression/detect"
)

// Start is when every simulation begins.
var Start = time.Date(2026, time.March, 1, 0, 0, 0, 0, time.UTC)

// Options shape a service. Most else is drawn from the seed.
type Options struct {
	Seed uint64
	// Rate is the service's mean samples in a minute.
	Rate float64
	Days int
	// Step is the share by which one function grows. It is 0 for none.
	Step float64
	// RolloutHours is how long a release takes to reach all hosts. NoReleases hides their label.
	RolloutHours float64
	NoReleases   bool
	// NewHosts replaces each host as it gets a release.
	NewHosts bool
}

// Service is the counts, and the truth about them.
type Service struct {
	detect.Counts
	// Culprit is the function that grows, from At on.
	Culprit string
	At      time.Time
	// Size is the mean share of the service that it gains.
	Size float64
	// Clarity is the z-score that an oracle expects of the step. No search can do better.
	Clarity float64
}

const (
	width                        = 15 * time.Minute
	handlers, helpers, leafCount = 5, 15, 60
	// hostsDiffer is the deviation of each leaf between hosts.
	hostsDiffer = 0.1
)

type leaf struct {
	handler, helper int
	frames          [3]string
	share           float64
}

type host struct {
	factors []float64
	size    float64
	// It runs from and to these hours of the simulation, or of each day if it is scaled.
	from, to float64
	scaled   bool
	// lag is its place in a rollout, from 0 to 1.
	lag float64
}

type simulation struct {
	Options
	recorder
	oracle
	leaves []leaf
	hosts  []host
	// The harmless release renames one leaf and a helper, inlines one leaf, splits one off, and makes the largest cheaper.
	harmlessAt, stepAt                                    float64
	renamed, inlined, outlined, cheaper, spiking, culprit int
	spikeAt, spikeHours, spikeSize, surgeAt, peakAt       float64
	cycles                                                [handlers]struct{ size, peakAt, sharpness float64 }
	wander                                                []float64
	noise                                                 float64
}

// Simulate returns a service of 60 leaves under 15 helpers and 5 handlers, on 4 to 12 hosts that differ by 10% in each leaf.
// Traffic swings threefold in a day, and doubles once. Three handlers have daily cycles of their own, of up to 40%.
// Each leaf has noise of up to 5% and wanders. Hosts join and leave, one leaf spikes, and a release brings harmless changes.
func Simulate(options Options) *Service {
	s := &simulation{Options: options, recorder: newRecorder(options.Seed, 1), oracle: oracle{}}
	s.Width = width
	s.draw()
	for bin := range s.Days * int(24*time.Hour/width) {
		for i := range s.wander {
			s.wander[i] = 0.8*s.wander[i] + 0.6*s.noise/10*s.random.NormFloat64()
		}
		for place := range s.hosts {
			s.addCell(bin, place)
		}
	}
	s.Size, s.Clarity = s.Step*(1-s.leaves[s.culprit].share)/(1+s.Step), s.score(hostsDiffer)
	return s.Service
}

func (s *simulation) draw() {
	hours, total := 24*float64(s.Days), 0.0
	for i := range leafCount {
		total += 1 / float64(i+2)
	}
	for i := range leafCount {
		helper := s.random.IntN(helpers)
		s.leaves = append(s.leaves, leaf{helper % handlers, helper, [3]string{fmt.Sprint("handler", helper%handlers), fmt.Sprint("helper", helper), fmt.Sprint("leaf", i)}, 1 / float64(i+2) / total})
	}
	picks := s.random.Perm(leafCount - 10)
	s.renamed, s.inlined, s.outlined, s.spiking, s.culprit = picks[0]+10, picks[1]+10, picks[2]+10, picks[3]+10, picks[4]+10
	s.harmlessAt, s.stepAt, s.surgeAt, s.peakAt = s.between(3, hours-4), s.between(3, hours-4), s.between(0, hours), s.between(0, 24)
	s.spikeAt, s.spikeHours, s.spikeSize = s.between(1, hours-3), s.between(0.1, 1.5), s.between(1, 10)
	s.noise, s.wander = s.between(0, 0.05), make([]float64, leafCount)
	for i := range 3 {
		s.cycles[i].size, s.cycles[i].peakAt, s.cycles[i].sharpness = s.between(0.05, 0.4), s.between(0, 24), s.between(0.1, 2)
	}
	count := 4 + s.random.IntN(9)
	for i := range count {
		h := host{size: s.between(0.5, 1.5) / float64(count), to: hours, lag: float64(i) / float64(count)}
		switch i {
		case 1:
			h.from = s.between(0, hours)
		case 2:
			h.to = s.between(0, hours)
		case 4:
			h.from, h.to, h.scaled = 8, 20, true
		}
		s.hosts = append(s.hosts, h)
	}
	s.Sources = 3 * count
	s.Culprit, s.At = s.leaves[s.culprit].frames[2], Start.Add(time.Duration(s.stepAt*float64(time.Hour)))
}

func (s *simulation) addCell(bin, place int) {
	h, hour := &s.hosts[place], (float64(bin)+0.5)*width.Hours()
	if local := math.Mod(hour, 24); h.scaled && (local < h.from || local > h.to) || !h.scaled && (hour < h.from || hour > h.to) {
		return
	}
	harmless, stepped := hour > s.harmlessAt+h.lag*s.RolloutHours, s.Step > 0 && hour > s.stepAt+h.lag*s.RolloutHours
	cell, releases := detect.Cell{Bin: bin, Source: 3 * place}, 0
	for _, got := range []bool{harmless, stepped} {
		if got {
			releases++
		}
	}
	if s.NewHosts {
		cell.Source += releases
	}
	if !s.NoReleases {
		for cell.Value = releases; len(s.Values) <= releases; {
			s.Values = append(s.Values, detect.Value{Name: fmt.Sprint("r", len(s.Values)), First: Start.Add(time.Duration(bin) * width)})
		}
	}
	for len(h.factors) < leafCount*3 {
		h.factors = append(h.factors, math.Exp(hostsDiffer*s.random.NormFloat64()))
	}
	costs, total := s.costs(hour, h.factors[cell.Source%3*leafCount:], harmless), 0.0
	for _, cost := range costs {
		total += cost
	}
	samples := s.Rate * width.Minutes() * h.size * (1 + 0.5*math.Cos(2*math.Pi*(hour-s.peakAt)/24)) / 1.5
	if hour > s.surgeAt {
		samples *= 2
	}
	step := 0.0
	if stepped {
		step = s.Step * total
	}
	s.observe(cell.Source, step/costs[s.culprit], 1/(samples*costs[s.culprit])+s.noise*s.noise)
	costs[s.culprit] += step
	s.Cells = append(s.Cells, cell)
	for i, cost := range costs {
		for _, part := range s.parts(i, harmless) {
			s.sample("main;"+part.frames[0]+";"+part.frames[1]+";"+part.frames[2], samples*cost*part.share)
		}
	}
}

func (s *simulation) costs(hour float64, factors []float64, harmless bool) []float64 {
	costs := make([]float64, leafCount)
	for i, l := range s.leaves {
		costs[i] = l.share * factors[i] * math.Exp(s.wander[i]+s.noise*s.random.NormFloat64())
		if c := s.cycles[l.handler]; c.size > 0 {
			costs[i] *= 1 + c.size*math.Tanh(c.sharpness*math.Cos(2*math.Pi*(hour-c.peakAt)/24))/math.Tanh(c.sharpness)
		}
	}
	if harmless {
		costs[s.cheaper] /= 2
	}
	spiked := min(hour+width.Hours()/2, s.spikeAt+s.spikeHours) - max(hour-width.Hours()/2, s.spikeAt)
	costs[s.spiking] *= 1 + s.spikeSize*max(spiked, 0)/width.Hours()
	return costs
}

type part struct {
	frames [3]string
	share  float64
}

// parts returns the stacks among which a leaf's cost is divided.
func (s *simulation) parts(i int, harmless bool) []part {
	l := s.leaves[i]
	frames := l.frames
	if harmless && l.helper == s.leaves[s.inlined].helper {
		frames[1] += "_v2"
	}
	switch {
	case harmless && i == s.renamed:
		frames[2] += "_v2"
	case harmless && i == s.inlined:
		frames[2] = ""
	case harmless && i == s.outlined:
		return []part{{frames, 0.5}, {[3]string{frames[0], frames[1], frames[2] + ";split"}, 0.5}}
	}
	return []part{{frames, 1}}
}

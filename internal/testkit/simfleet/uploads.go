package simfleet

import (
	"fmt"
	"math"
	"slices"
	"strings"
	"time"

	"github.com/fleetprof/fleetprof/internal/archive/regression/detect"
)

// uploadersDiffer is the deviation of each function between hosts.
const uploadersDiffer = 0.05

// routine is a function of an uploading service, with the stacks that end in it.
type routine struct {
	name string
	// callers has the folded stacks above it, and endpoints the kind of request of each.
	callers   []string
	endpoints []int
	share     float64
	cycle     func(hour float64) float64
	// drift is the change over the whole range, and walk the sum of its random steps.
	drift, walk float64
	byHost      []float64
}

type uploader struct {
	Options
	recorder
	oracle
	routines  []routine
	endpoints []func(hour float64) float64
	traffic   func(hour float64) float64
	// The harmless changes come at times of their own.
	renamed, inlined, spiking, culprit             *routine
	renameAt, inlineAt, spikeAt, surgeAt, stepAt   float64
	spikeHours, spikeSize, noise, stride, lastHour float64
	// gained is the samples that the step adds, and sinceStep those of the service from then on.
	gained, sinceStep float64
}

// SimulateUploads returns a service that shares no rule with those of [Simulate]. It has 20 to 200 functions in a tree of any depth, some with
// several callers, on one to three hosts that upload every 5 to 60 minutes, with no label. Daily cycles are waves, office hours or evening peaks,
// of single functions, of kinds of request, or of both. Noise has heavy tails, and some services drift or walk at random.
// A function is renamed, one is inlined and one spikes, and traffic surges. The step multiplies a function of 0.2% to 3%.
// Of the options, it takes only Seed, Rate, Days and Step.
func SimulateUploads(options Options) *Service {
	u := &uploader{Options: options, recorder: newRecorder(options.Seed, 2), oracle: oracle{}, lastHour: 24 * float64(options.Days)}
	interval := []time.Duration{5, 10, 15, 30, 60}[u.random.IntN(5)] * time.Minute
	u.Width, u.Sources = max(interval, time.Duration(u.Days)*15*time.Minute), 1+u.random.IntN(3)
	u.drawRoutines()
	u.drawEvents()
	for bin := 0; float64(bin)*u.Width.Hours() < u.lastHour; bin++ {
		for i := range u.routines {
			u.routines[i].walk += u.stride * math.Sqrt(u.Width.Hours()) * u.random.NormFloat64()
		}
		for host := range u.Sources {
			u.Cells = append(u.Cells, detect.Cell{Bin: bin, Source: host})
			from := time.Duration(bin) * u.Width
			for at := (from + interval - 1).Truncate(interval); at < from+u.Width; at += interval {
				u.upload(host, at.Hours(), u.Rate*interval.Minutes()/float64(u.Sources))
			}
		}
	}
	u.Size, u.Clarity = u.gained/u.sinceStep, u.score(uploadersDiffer)
	return u.Service
}

// drawCycle returns, with some chance, a factor that strays by up to size in a day.
func (u *uploader) drawCycle(chance, size float64) func(hour float64) float64 {
	size, peakAt, kind := size*u.between(0.2, 1), u.between(0, 24), u.random.IntN(4)
	if u.random.Float64() >= chance {
		size = 0
	}
	return func(hour float64) float64 {
		away := math.Abs(math.Remainder(hour-peakAt, 24))
		switch kind {
		case 0: // Office hours, which take three hours to begin.
			return 1 + size*(1/(1+math.Exp((away-4.5)/0.7))-0.5)
		case 1: // An evening peak.
			return 1 + size*math.Exp(-away*away/12)
		}
		return 1 + size*math.Cos(2*math.Pi*away/24)
	}
}

func (u *uploader) drawRoutines() {
	type node struct {
		folded   string
		endpoint int
	}
	var nodes []node
	ofEndpoints, ofRoutines := float64(u.random.IntN(2)), []float64{0, 0.2, 1}[u.random.IntN(3)]
	for i := range 2 + u.random.IntN(7) {
		nodes, u.endpoints = append(nodes, node{fmt.Sprint("start;serve;endpoint", i), i}), append(u.endpoints, u.drawCycle(ofEndpoints, 0.5))
	}
	count, drifts, total := int(20*math.Pow(10, u.random.Float64())), u.random.IntN(4) == 0, 0.0
	for i := range count / 4 {
		parent := nodes[u.random.IntN(len(nodes))]
		nodes = append(nodes, node{fmt.Sprint(parent.folded, ";layer", i), parent.endpoint})
	}
	for i := range count {
		r := routine{name: fmt.Sprint("work", i), share: math.Exp(1.2 * u.random.NormFloat64()), cycle: u.drawCycle(ofRoutines, 0.3)}
		for range []int{1, 1, 1, 3}[u.random.IntN(4)] {
			caller := nodes[u.random.IntN(len(nodes))]
			r.callers, r.endpoints = append(r.callers, caller.folded+";"), append(r.endpoints, caller.endpoint)
		}
		for range u.Sources {
			r.byHost = append(r.byHost, math.Exp(uploadersDiffer*u.random.NormFloat64()))
		}
		if drifts {
			r.drift = 0.03 * u.random.NormFloat64()
		}
		u.routines, total = append(u.routines, r), total+r.share
	}
	for i := range u.routines {
		u.routines[i].share /= total
	}
}

func (u *uploader) drawEvents() {
	u.renamed, u.inlined, u.spiking = &u.routines[0], &u.routines[1], &u.routines[2]
	u.culprit = &u.routines[3+max(slices.IndexFunc(u.routines[3:], func(r routine) bool { return r.share >= 0.002 && r.share <= 0.03 }), 0)]
	for _, at := range []*float64{&u.renameAt, &u.inlineAt, &u.spikeAt, &u.surgeAt, &u.stepAt} {
		*at = u.between(3, u.lastHour-4)
	}
	u.spikeHours, u.spikeSize, u.noise, u.traffic = u.between(0.1, 2), u.between(0.5, 5), u.between(0, 0.06), u.drawCycle(1, 0.8)
	if u.random.IntN(4) == 0 {
		u.stride = 0.003
	}
	u.Culprit, u.At = u.culprit.name, Start.Add(time.Duration(u.stepAt*float64(time.Hour)))
}

func (u *uploader) upload(host int, hour, samples float64) {
	if samples *= u.traffic(hour); hour > u.surgeAt {
		samples *= 1.6
	}
	for i := range u.routines {
		r := &u.routines[i]
		noise, name, step := u.noise*u.random.NormFloat64(), r.name, 0.0
		if u.random.IntN(50) == 0 {
			noise *= 3
		}
		mean := samples * r.share * r.byHost[host] * r.cycle(hour) * math.Exp(r.walk+r.drift*hour/u.lastHour+noise)
		switch {
		case r == u.renamed && hour > u.renameAt:
			name = strings.ToUpper(name)
		case r == u.inlined && hour > u.inlineAt:
			name = ""
		case r == u.spiking && hour > u.spikeAt && hour < u.spikeAt+u.spikeHours:
			mean *= 1 + u.spikeSize
		case r == u.culprit:
			if hour > u.stepAt {
				step = u.Step / r.share
			}
			u.observe(host, step, 1/mean+u.noise*u.noise)
		}
		for j, caller := range r.callers {
			part := mean * u.endpoints[r.endpoints[j]](hour) / float64(len(r.callers))
			if u.sample(caller+name, part*(1+step)); hour > u.stepAt {
				u.gained, u.sinceStep = u.gained+part*step, u.sinceStep+part*(1+step)
			}
		}
	}
}

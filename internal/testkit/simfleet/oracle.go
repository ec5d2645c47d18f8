package simfleet

import "math"

// oracle measures the step as no search can: it is told the function, each host's time, and all cycles, spikes and wandering.
// Only the function's level, the hosts' differences and each cell's noise are hidden from it.
type oracle map[int]struct{ precision, step, squaredStep float64 }

// observe takes a cell's step and the variance of its noise, both relative to the function's cost.
func (o oracle) observe(source int, step, variance float64) {
	sums := o[source]
	sums.precision, sums.step, sums.squaredStep = sums.precision+1/variance, sums.step+step/variance, sums.squaredStep+step*step/variance
	o[source] = sums
}

// score is the step's expected z, by generalized least squares with a random level for each host.
func (o oracle) score(hostDeviation float64) float64 {
	var level, crossed, step float64
	for _, sums := range o {
		shrunk := 1 / (1 + sums.precision*hostDeviation*hostDeviation)
		level += sums.precision * shrunk
		crossed += sums.step * shrunk
		step += sums.squaredStep - sums.step*sums.step/sums.precision*(1-shrunk)
	}
	return math.Sqrt(step - crossed*crossed/level)
}

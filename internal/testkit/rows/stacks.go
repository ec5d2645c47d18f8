package rows

import (
	"fmt"
	"math/rand/v2"
	"slices"

	"github.com/fleetprof/fleetprof/aggregate"
)

// Deep returns n rows of one host and minute that are like a compiler's: stacks are about 25 frames deep,
// most are new, and each shares some callers with the one before. One location in eight has inlined frames.
func Deep(seed uint64, n int) []aggregate.Row {
	const functions, sitesPerFunction, meanDepth = 5000, 6, 22
	random := rand.New(rand.NewPCG(seed, 1))
	type site struct {
		location *aggregate.Location
		callee   int
	}
	sites := make([]site, functions*sitesPerFunction)
	for i := range sites {
		function := i / sitesPerFunction
		location := aggregate.Location{Binary: "/bin/cc1plus", BuildID: "cc03", Address: uint64(16 * (i + 1)), FunctionStart: uint64(16 * (function*sitesPerFunction + 1))}
		if function%10 == 9 {
			location.Binary, location.BuildID = "/lib/libc.so.6", "dd04"
		}
		for inlined := i%8 == 0; inlined; inlined = random.IntN(2) == 0 {
			location.Frames = append(location.Frames, deepFrame(random.IntN(functions), i))
		}
		location.Frames = append(location.Frames, deepFrame(function, i))
		sites[i] = site{aggregate.NewLocation(location), int(random.ExpFloat64()*functions/8) % functions}
		if i%sitesPerFunction > 0 && random.IntN(2) == 0 {
			sites[i].callee = sites[i-1].callee
		}
	}
	series, all := CPU("cc1plus", "h1"), make([]aggregate.Row, n)
	var path []site
	for i := range all {
		path = path[:max(random.IntN(len(path)+1), random.IntN(len(path)+1))]
		for depth := 1 + random.IntN(meanDepth) + random.IntN(meanDepth); len(path) < depth; {
			function := 0
			if len(path) > 0 {
				function = path[len(path)-1].callee
			}
			path = append(path, sites[function*sitesPerFunction+int(random.ExpFloat64())%sitesPerFunction])
		}
		locations := make([]*aggregate.Location, 0, len(path))
		for _, site := range slices.Backward(path) {
			locations = append(locations, site.location)
		}
		all[i] = aggregate.Row{
			Time: Start.UnixMicro() + int64(i), Series: series, Stack: aggregate.NewStack(locations), Unwind: aggregate.Complete,
			Counts: aggregate.Counts{Samples: 1, Value: 1e6},
		}
	}
	return all
}

func deepFrame(function, site int) aggregate.Frame {
	name := fmt.Sprint("expand_expression_", function)
	return aggregate.Frame{Function: name, SystemName: "_Z" + name, File: fmt.Sprintf("gcc/%d.cc", function/50), Line: uint32(1 + site%900), StartLine: uint32(1 + function%50)}
}

// LookAlikes returns rows whose frames have the same fields, and differ only in their kinds or in the frames around them.
func LookAlikes() (all []aggregate.Row) {
	f, g := aggregate.Frame{Function: "f", SystemName: "f"}, aggregate.Frame{Function: "g", SystemName: "g"}
	var locations []*aggregate.Location
	for _, frames := range [][]aggregate.Frame{{f}, {g}, {f, f}, {f, g}, {f, f, g}, {f, g, g}} {
		for _, kernel := range []bool{false, true} {
			locations = append(locations, aggregate.NewLocation(aggregate.Location{Binary: "app", Address: 1, Kernel: kernel, Frames: frames}))
		}
	}
	for _, callee := range locations {
		for _, caller := range locations {
			stack := aggregate.NewStack([]*aggregate.Location{callee, caller})
			all = append(all, aggregate.Row{Time: Start.UnixMicro(), Series: CPU("api", "h1"), Stack: stack, Counts: aggregate.Counts{Samples: 1}})
		}
	}
	return all
}

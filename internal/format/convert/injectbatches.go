package convert

import (
	"crypto/rand"
	"errors"
	"slices"
	"strings"

	"github.com/fleetprof/fleetprof/internal/autofdo/kernel"
	"github.com/fleetprof/fleetprof/internal/format/eventname"
	"github.com/fleetprof/fleetprof/internal/limit/saturate"
	"github.com/fleetprof/fleetprof/schemas/batch"
)

const (
	// injectBase is where a batch pretends that the binary was mapped, since an edge's address of 0 means none.
	injectBase = 1 << 12
	// injectEntries is how many samples, and how many edges, go into one batch.
	injectEntries = batch.MaxDepth
	// injectBytesPerByte is the memory that the shortest lines take once they are parsed.
	injectBytesPerByte = 24
)

// Inject converts the text of simpleperf inject.
func (t *Target) Inject(data []byte) error {
	if err := t.charge(injectBytesPerByte * int64(len(data))); err != nil {
		return err
	}
	text := lines(data)
	if err := t.checkEntries(strings.Count(text, "\n")); err != nil {
		return err
	}
	binaries, err := parseInject(text)
	if err != nil {
		return err
	}
	w := injectWriter{Target: t, producer: make([]byte, batch.ProducerBytes)}
	rand.Read(w.producer)
	w.sampled = slices.ContainsFunc(binaries, func(b *tracedBinary) bool { return len(b.addresses) > 0 })
	for _, b := range binaries {
		if err := w.write(b); err != nil {
			return t.settle(err)
		}
	}
	if w.ordinal == 0 {
		return errors.New("this text of simpleperf inject holds no counts that can be read; check its --binary and --symdir, and that the program ran while it was traced")
	}
	return t.settle(nil)
}

type injectWriter struct {
	*Target
	producer []byte
	ordinal  uint64
	// sampled tells branch stacks, which come with sampled addresses, from a trace.
	sampled bool
}

// write makes the batches of one binary. A trace has no samples, so each range stands for one at its start.
// Those are a total, which keeps them out of the code table's samples.
func (w *injectWriter) write(traced *tracedBinary) error {
	binary := w.describe(traced)
	if binary == nil {
		return nil
	}
	series, samples := &batch.Series{Process: traced.name(), Event: eventname.BranchTrace, Unit: "count", Kind: batch.Kind_KIND_TOTAL}, traced.ranges
	if w.sampled {
		series.Event, series.Kind, samples = "branch-stacks", batch.Kind_KIND_SAMPLED, traced.addresses
	}
	w.label(series, nil)
	edges := appendEdges(appendEdges(nil, batch.EdgeKind_EDGE_KIND_RANGE, traced.ranges), batch.EdgeKind_EDGE_KIND_TAKEN, traced.branches)
	for len(samples)+len(edges) > 0 {
		someSamples, someEdges := samples[:min(len(samples), injectEntries)], edges[:min(len(edges), 4*injectEntries)]
		samples, edges = samples[len(someSamples):], edges[len(someEdges):]
		if len(someSamples) == 0 { // Edges travel with a sample, here one that counts for nothing.
			someSamples = []tracedCount{{from: someEdges[1] - injectBase}}
		}
		if err := w.hold(w.newBatch(series, binary, someSamples, someEdges)); err != nil {
			return err
		}
	}
	return nil
}

// describe returns nil for a binary that is left out.
func (w *injectWriter) describe(traced *tracedBinary) *batch.Binary {
	if strings.HasSuffix(traced.path, ".ko") {
		w.warn("the counts of kernel modules were left out, since the text does not say where their offsets start")
		return nil
	}
	if strings.Trim(traced.buildID, "0") == "" {
		traced.buildID = ""
	}
	binary := newBinary(traced.path, traced.buildID)
	if binary.Origin == batch.Origin_ORIGIN_KERNEL { // Here its offsets are into its file, like any other's.
		traced.path, binary.Path, binary.Origin = kernel.Image, kernel.Image, batch.Origin_ORIGIN_FILE
	}
	if binary.BuildId == "" && w.Identify != nil {
		binary.BuildId = w.Identify(binary.Path, batch.Arch_ARCH_UNKNOWN)
	}
	if binary.BuildId == "" {
		w.warn("some binaries have no build ID, so their ranges and branches are not counted; give their files with --symbols")
	}
	return binary
}

func appendEdges(edges []uint64, kind batch.EdgeKind, counts []tracedCount) []uint64 {
	for _, c := range counts {
		target := c.to + injectBase
		if c.to == 0 && kind == batch.EdgeKind_EDGE_KIND_TAKEN {
			target = 0
		}
		edges = append(edges, uint64(kind), c.from+injectBase, target, c.count)
	}
	return edges
}

func (w *injectWriter) newBatch(series *batch.Series, binary *batch.Binary, samples []tracedCount, edges []uint64) *batch.Batch {
	n := len(samples)
	s := &batch.Samples{
		Series: make([]uint32, n), Spaces: make([]uint32, n), TimeDeltas: make([]int64, n), EdgeCounts: make([]uint32, n), Edges: edges,
		UserDepths: slices.Repeat([]uint32{1}, n), LeafOnly: slices.Repeat([]bool{true}, n),
	}
	s.TimeDeltas[0], s.EdgeCounts[0] = w.Time.UnixMicro(), uint32(len(edges)/4)
	for _, sample := range samples {
		s.Chains, s.Counts = append(s.Chains, sample.from+injectBase), append(s.Counts, int64(sample.count))
		w.Samples = saturate.Add(w.Samples, int64(sample.count))
	}
	s.Values = s.Counts
	w.ordinal += uint64(n)
	return &batch.Batch{
		Version: batch.Version, Producer: slices.Clone(w.producer), FirstOrdinal: w.ordinal - uint64(n), Samples: s,
		Series: []*batch.Series{series}, Binaries: []*batch.Binary{binary},
		Spaces: []*batch.Space{{Mappings: []*batch.Mapping{{Start: injectBase, Limit: injectBase + maxInjectNumber}}}},
	}
}

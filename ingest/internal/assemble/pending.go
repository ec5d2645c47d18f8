package assemble

import (
	"math/bits"
	"slices"

	"github.com/fleetprof/fleetprof/ingest/internal/perfevent"
	"github.com/fleetprof/fleetprof/schemas/batch"
)

const (
	// A batch is cut by an upper bound on its size before compression, so it is
	// sure to fit. The rest of the limit is room for the sample that crosses the line.
	fullBytes = batch.MaxEncodedBytes - 160<<10
	// Past crowdedBytes a sample's names are left out, rather than its batch refused.
	crowdedBytes = batch.MaxEncodedBytes - 100<<10
	fullSamples  = 8192
	// Upper bounds on a sample's entries in the fixed columns, and on a message's tag and length.
	rowBytes      = 48
	entryOverhead = 6

	microsPerDay = 24 * 60 * 60 * 1e6
)

// pendingBatch is the batch that is being filled.
type pendingBatch struct {
	batch   *batch.Batch
	columns *batch.Samples
	bytes   int
	// The time of the last sample, and the midnight before it.
	time, midnight int64

	series        map[seriesKey]uint32
	lastSeriesKey seriesKey
	lastSeries    uint32

	codeTables
	runtimeTables
}

// reset starts an empty batch, with columns as large as the last one needed.
func (pending *pendingBatch) reset() {
	old := pending.columns
	if old == nil {
		old = new(batch.Samples)
	}
	pending.columns = &batch.Samples{
		Series: like(old.Series), TimeDeltas: like(old.TimeDeltas), Values: like(old.Values), Spaces: like(old.Spaces),
		KernelDepths: like(old.KernelDepths), UserDepths: like(old.UserDepths), Chains: like(old.Chains),
		StateSizes: like(old.StateSizes), States: like(old.States), EarlierSizes: like(old.EarlierSizes), EarlierWords: like(old.EarlierWords),
		LocationDepths: like(old.LocationDepths), Locations: like(old.Locations),
		BranchCounts: like(old.BranchCounts), Branches: like(old.Branches), LeafOnly: like(old.LeafOnly),
		RuntimeSites: like(old.RuntimeSites), RuntimeAnchors: like(old.RuntimeAnchors),
	}
	pending.batch = &batch.Batch{Version: batch.Version, Samples: pending.columns}
	pending.bytes, pending.time = 0, 0
	pending.series, pending.lastSeriesKey = map[seriesKey]uint32{}, seriesKey{}
	pending.resetCode()
	pending.resetRuntimes()
}

func like[T any](column []T) []T { return make([]T, 0, len(column)+len(column)/16) }

// padded adds zeros to a column that most batches leave empty.
func padded[T any](column []T, n int) []T { return append(column, make([]T, n-len(column))...) }

func (pending *pendingBatch) len() int { return len(pending.columns.Series) }

// accepts reports whether a sample of that time may join the batch.
func (pending *pendingBatch) accepts(micros int64) bool {
	return pending.len() == 0 || pending.len() < fullSamples && pending.bytes < fullBytes && uint64(micros-pending.midnight) < microsPerDay
}

func (pending *pendingBatch) addRow(series uint32, micros, value int64, leafOnly bool) {
	if pending.len() == 0 {
		pending.midnight = micros - (micros%microsPerDay+microsPerDay)%microsPerDay
	}
	c := pending.columns
	c.Series, c.Spaces = append(c.Series, series), append(c.Spaces, pending.space.index)
	c.TimeDeltas, pending.time = append(c.TimeDeltas, micros-pending.time), micros
	c.Values, c.LeafOnly = append(c.Values, value), append(c.LeafOnly, leafOnly)
	pending.bytes += rowBytes
}

func (pending *pendingBatch) addLost(n uint64) {
	c := pending.columns
	c.Lost = padded(c.Lost, pending.len())
	c.Lost[pending.len()-1] += n
}

// scrubChain cuts a user chain at the first return address that is not in code:
// the kernel follows whatever the frame pointer holds, so that may be any data.
func (pending *pendingBatch) scrubChain(chain []uint64, besideCopy bool) []uint64 {
	for i := 1; i < len(chain) && !pending.keepAll; i++ {
		// A call may be the last instruction of its mapping.
		if code := chain[i] &^ pending.signature; !pending.touchUser(code, true) && !pending.touchUser(code-1, false) {
			if chain = chain[:i]; !besideCopy {
				chain = append(chain, 0) // It tells a chain that broke off from one that ended.
			}
			break
		}
	}
	if besideCopy && len(chain) == 1 && pending.arch != batch.Arch_ARCH_UNKNOWN {
		return nil // The registers hold the pc too.
	}
	return chain
}

func (pending *pendingBatch) addChains(kernel, user []uint64) {
	c := pending.columns
	c.KernelDepths, c.UserDepths = append(c.KernelDepths, uint32(len(kernel))), append(c.UserDepths, uint32(len(user)))
	for i, address := range kernel {
		pending.touchKernel(address, i > 0)
		c.Chains = pending.appendAddress(c.Chains, address)
	}
	for i, address := range user {
		if code := address &^ pending.signature; pending.touchUser(code, i > 0) {
			address = code
		}
		c.Chains = pending.appendAddress(c.Chains, address)
	}
}

// addLocations adds a chain whose addresses are all ready to look up.
func (pending *pendingBatch) addLocations(kernel, user []uint64) {
	c := pending.columns
	user = user[:min(len(user), batch.MaxDepth-len(kernel))]
	c.LocationDepths = append(c.LocationDepths, uint32(len(kernel)+len(user)))
	for _, address := range kernel {
		pending.touchKernel(address, false)
		c.Locations = append(c.Locations, pending.location(pending.kernel, address))
	}
	for _, address := range user {
		if code := address &^ pending.signature; pending.touchUser(code, false) {
			address = code
		}
		c.Locations = append(c.Locations, pending.location(pending.user, address))
	}
}

func (pending *pendingBatch) addBranches(event *perfevent.Event, s *perfevent.Sample) {
	c, n := pending.columns, 0
	if event.BranchesAreComplete() {
		n = min(s.Branches.Len()/3, batch.MaxDepth)
	}
	c.BranchCounts = append(c.BranchCounts, uint32(n))
	c.Branches = slices.Grow(c.Branches, 2*n)[:len(c.Branches)+2*n]
	added := c.Branches[len(c.Branches)-2*n:]
	for i := range n {
		added[2*i], added[2*i+1] = s.Branches.At(3*i), s.Branches.At(3*i+1)
	}
	// Most branches stay in one mapping, which need not be touched again unless it has names to send.
	var listed extent
	var widest uint64
	for _, address := range added {
		if widest |= address; listed.bit(address) != 0 {
			continue
		}
		if !pending.touchUser(address, false) {
			pending.touchKernel(address, false)
		} else if m := pending.recent; m.Binary.Names.Table == nil {
			listed = extent{m.Start, m.Limit - m.Start}
		}
	}
	pending.bytes += len(added) * varintBytes(widest)
}

func varintBytes(n uint64) int { return (bits.Len64(n|1) + 6) / 7 }

func (pending *pendingBatch) appendAddress(column []uint64, address uint64) []uint64 {
	pending.bytes += varintBytes(address)
	return append(column, address)
}

func (pending *pendingBatch) addState(s *scrubber, event *perfevent.Event, sample *perfevent.Sample) {
	c := pending.columns
	before := len(c.States)
	if len(sample.Registers) > 0 && pending.arch != batch.Arch_ARCH_UNKNOWN && sample.Mode <= perfevent.ModeUser {
		readRegisters(&s.registers, pending.arch, event.RegsUser, sample.Registers)
		var sp uint64
		var stack []byte
		if s.registers.Has(pending.arch.SP()) {
			sp, stack = s.registers.Values[pending.arch.SP()], sample.Stack[:min(len(sample.Stack), batch.MaxStackBytes)]
		}
		c.States = s.appendState(c.States, pending, stack, sp)
	}
	c.StateSizes = append(c.StateSizes, uint32(len(c.States)-before))
	pending.bytes += len(c.States) - before
}

// finish returns the batch, and starts the next.
func (pending *pendingBatch) finish() *batch.Batch {
	b, c := pending.batch, pending.columns
	pending.finishCode()
	pending.reset()
	if len(c.EdgeCounts) > 0 {
		c.EdgeCounts = padded(c.EdgeCounts, len(c.Series))
	}
	if len(c.Lost) > 0 {
		c.Lost = padded(c.Lost, len(c.Series))
	}
	if c.RuntimeDepths = unlessZero(c.RuntimeDepths); c.RuntimeDepths != nil {
		c.RuntimeDepths = padded(c.RuntimeDepths, len(c.Series))
	}
	c.KernelDepths, c.UserDepths, c.LocationDepths = unlessZero(c.KernelDepths), unlessZero(c.UserDepths), unlessZero(c.LocationDepths)
	c.StateSizes, c.BranchCounts, c.LeafOnly = unlessZero(c.StateSizes), unlessZero(c.BranchCounts), unlessZero(c.LeafOnly)
	c.EarlierSizes = unlessZero(c.EarlierSizes)
	return b
}

func unlessZero[T comparable](column []T) []T {
	var zero T
	if slices.ContainsFunc(column, func(v T) bool { return v != zero }) {
		return column
	}
	return nil
}

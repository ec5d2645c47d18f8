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

// draft is the batch that is being filled.
type draft struct {
	batch   *batch.Batch
	columns *batch.Samples
	bytes   int
	// The time of the last sample, and the midnight before it.
	time, midnight int64

	series        map[seriesKey]uint32
	lastSeriesKey seriesKey
	lastSeries    uint32

	codeTables
}

// reset starts an empty batch, with columns as large as the last one needed.
func (d *draft) reset() {
	old := d.columns
	if old == nil {
		old = new(batch.Samples)
	}
	d.columns = &batch.Samples{
		Series: like(old.Series), TimeDeltas: like(old.TimeDeltas), Values: like(old.Values), Spaces: like(old.Spaces),
		KernelDepths: like(old.KernelDepths), UserDepths: like(old.UserDepths), Chains: like(old.Chains),
		StateSizes: like(old.StateSizes), States: like(old.States),
		LocationDepths: like(old.LocationDepths), Locations: like(old.Locations),
		BranchCounts: like(old.BranchCounts), Branches: like(old.Branches), LeafOnly: like(old.LeafOnly),
	}
	d.batch = &batch.Batch{Version: batch.Version, Samples: d.columns}
	d.bytes, d.time = 0, 0
	d.series, d.lastSeriesKey = map[seriesKey]uint32{}, seriesKey{}
	d.resetCode()
}

func like[T any](column []T) []T { return make([]T, 0, len(column)+len(column)/16) }

func (d *draft) len() int { return len(d.columns.Series) }

// accepts reports whether a sample of that time may join the batch.
func (d *draft) accepts(micros int64) bool {
	return d.len() == 0 || d.len() < fullSamples && d.bytes < fullBytes && uint64(micros-d.midnight) < microsPerDay
}

func (d *draft) addRow(series uint32, micros, value int64, leafOnly bool) {
	if d.len() == 0 {
		d.midnight = micros - (micros%microsPerDay+microsPerDay)%microsPerDay
	}
	c := d.columns
	c.Series, c.Spaces = append(c.Series, series), append(c.Spaces, d.space.index)
	c.TimeDeltas, d.time = append(c.TimeDeltas, micros-d.time), micros
	c.Values, c.LeafOnly = append(c.Values, value), append(c.LeafOnly, leafOnly)
	d.bytes += rowBytes
}

func (d *draft) addLost(n uint64) {
	c := d.columns
	c.Lost = append(c.Lost, make([]uint64, d.len()-len(c.Lost))...)
	c.Lost[d.len()-1] += n
}

func (d *draft) addChains(kernel, user []uint64) {
	c := d.columns
	c.KernelDepths, c.UserDepths = append(c.KernelDepths, uint32(len(kernel))), append(c.UserDepths, uint32(len(user)))
	for i, address := range kernel {
		d.touchKernel(address, i > 0)
		c.Chains = d.appendAddress(c.Chains, address)
	}
	for i, address := range user {
		if code := address &^ d.signature; d.touchUser(code, i > 0) {
			address = code
		}
		c.Chains = d.appendAddress(c.Chains, address)
	}
}

// addLocations adds a chain whose addresses are all ready to look up.
func (d *draft) addLocations(kernel, user []uint64) {
	c := d.columns
	user = user[:min(len(user), batch.MaxDepth-len(kernel))]
	c.LocationDepths = append(c.LocationDepths, uint32(len(kernel)+len(user)))
	for _, address := range kernel {
		d.touchKernel(address, false)
		c.Locations = append(c.Locations, d.location(d.kernel, address))
	}
	for _, address := range user {
		if code := address &^ d.signature; d.touchUser(code, false) {
			address = code
		}
		c.Locations = append(c.Locations, d.location(d.user, address))
	}
}

func (d *draft) addBranches(event *perfevent.Event, s *perfevent.Sample) {
	c, n := d.columns, 0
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
		if !d.touchUser(address, false) {
			d.touchKernel(address, false)
		} else if m := d.recent; m.Binary.Names.Table == nil {
			listed = extent{m.Start, m.Limit - m.Start}
		}
	}
	d.bytes += len(added) * varintBytes(widest)
}

func varintBytes(n uint64) int { return (bits.Len64(n|1) + 6) / 7 }

func (d *draft) appendAddress(column []uint64, address uint64) []uint64 {
	d.bytes += varintBytes(address)
	return append(column, address)
}

func (d *draft) addState(s *scrubber, event *perfevent.Event, sample *perfevent.Sample) {
	c := d.columns
	before := len(c.States)
	if len(sample.Registers) > 0 && d.arch != batch.Arch_ARCH_UNKNOWN && sample.Mode <= perfevent.ModeUser {
		readRegisters(&s.registers, d.arch, event.RegsUser, sample.Registers)
		var sp uint64
		var stack []byte
		if s.registers.Has(d.arch.SP()) {
			sp, stack = s.registers.Values[d.arch.SP()], sample.Stack[:min(len(sample.Stack), batch.MaxStackBytes)]
		}
		c.States = s.appendState(c.States, d, stack, sp)
	}
	c.StateSizes = append(c.StateSizes, uint32(len(c.States)-before))
	d.bytes += len(c.States) - before
}

// finish returns the batch, and starts the next.
func (d *draft) finish() *batch.Batch {
	b, c := d.batch, d.columns
	d.finishCode()
	d.reset()
	if len(c.Lost) > 0 {
		c.Lost = append(c.Lost, make([]uint64, len(c.Series)-len(c.Lost))...)
	}
	c.KernelDepths, c.UserDepths, c.LocationDepths = unlessZero(c.KernelDepths), unlessZero(c.UserDepths), unlessZero(c.LocationDepths)
	c.StateSizes, c.BranchCounts, c.LeafOnly = unlessZero(c.StateSizes), unlessZero(c.BranchCounts), unlessZero(c.LeafOnly)
	return b
}

func unlessZero[T comparable](column []T) []T {
	var zero T
	if slices.ContainsFunc(column, func(v T) bool { return v != zero }) {
		return column
	}
	return nil
}

package query

import (
	"cmp"
	"hash/maphash"
	"strings"

	"github.com/fleetprof/fleetprof/internal/archive"
)

const totalKind = "total"

// maxWatchedSources bounds memory. A repeat nearly always shows long before.
const maxWatchedSources = 1 << 18

var sourceSeed = maphash.MakeSeed()

// runningTotals notices when one source has sent several snapshots of a cumulative counter, whose sum counts
// the same events repeatedly. Among amounts, only such counters are stored with snapshots.
type runningTotals struct {
	// seen holds the service of each source that has sent one.
	seen map[uint64]string
	// repeatedBy is the first by name of the services with such a source.
	repeatedBy string
}

func (r *runningTotals) bytes() int64 {
	const bytesPerSource = 96
	return bytesPerSource * int64(len(r.seen))
}

func (r *runningTotals) add(rows archive.Rows) error {
	read, err := rows.Columns("snapshots", "kind")
	if err != nil {
		return err
	}
	var marked []int
	for row := range rows.Len() {
		if read[0].Int64(row) > 0 && read[1].Text(row) == totalKind {
			marked = append(marked, row)
		}
	}
	if len(marked) == 0 {
		return nil
	}
	source, err := rows.Columns("service", "host", "process", "labels")
	if err != nil {
		return err
	}
	for _, row := range marked {
		key, labels := maphash.Comparable(sourceSeed, [3]string{source[0].Text(row), source[1].Text(row), source[2].Text(row)}), &source[3]
		for i, end := labels.Span(row); i < end; i++ {
			key += maphash.Comparable(sourceSeed, [2]string{labels.Leaves[0].Text(i), labels.Leaves[1].Text(i)})
		}
		r.see(key, cmp.Or(strings.Clone(source[0].Text(row)), "unknown"), read[0].Int64(row) > 1)
	}
	return nil
}

func (r *runningTotals) see(source uint64, service string, repeatedly bool) {
	if _, seen := r.seen[source]; seen || repeatedly {
		r.blame(service)
		return
	}
	if r.seen == nil || len(r.seen) > maxWatchedSources {
		r.seen = map[uint64]string{}
	}
	r.seen[source] = service
}

func (r *runningTotals) blame(service string) {
	if service != "" && (r.repeatedBy == "" || service < r.repeatedBy) {
		r.repeatedBy = service
	}
}

func (r *runningTotals) merge(other *runningTotals) {
	r.blame(other.repeatedBy)
	for source, service := range other.seen {
		r.see(source, service, false)
	}
}

package query

import (
	"cmp"
	"hash/maphash"
	"strconv"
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
	seen map[uint64]bool
	// repeatedBy is the service of the first such source.
	repeatedBy string
}

func (r *runningTotals) add(side int, rows archive.Rows) error {
	if r.repeatedBy != "" {
		return nil
	}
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
	if r.seen == nil || len(r.seen) > maxWatchedSources {
		r.seen = map[uint64]bool{}
	}
	for _, row := range marked {
		key, labels := maphash.Comparable(sourceSeed, [4]string{strconv.Itoa(side), source[0].Text(row), source[1].Text(row), source[2].Text(row)}), &source[3]
		for i, end := labels.Span(row); i < end; i++ {
			key += maphash.Comparable(sourceSeed, [2]string{labels.Leaves[0].Text(i), labels.Leaves[1].Text(i)})
		}
		if r.seen[key] || read[0].Int64(row) > 1 {
			r.repeatedBy = cmp.Or(strings.Clone(source[0].Text(row)), "unknown")
			break
		}
		r.seen[key] = true
	}
	return nil
}

// Package ondemand owns the work of 'afdo create', which a server does too: from the rows that were asked for
// to a compiler's or BOLT's profile, and what to tell the user about it.
package ondemand

import (
	"context"
	"errors"
	"fmt"
	"strings"
	"time"

	"github.com/apache/arrow/go/v17/arrow"

	"github.com/fleetprof/fleetprof/cmd/internal/query"
	"github.com/fleetprof/fleetprof/internal/archive"
	"github.com/fleetprof/fleetprof/internal/archive/selector"
	"github.com/fleetprof/fleetprof/internal/autofdo/derive"
	"github.com/fleetprof/fleetprof/internal/store"
	"github.com/fleetprof/fleetprof/sinks/afdo"
)

// Format is a compiler's [afdo.Format], or [BOLT].
type Format string

// BOLT is the format that llvm-bolt reads.
const BOLT Format = "bolt"

// ParseFormat returns the format with a name, in any letter case.
func ParseFormat(name string) (Format, error) {
	if strings.EqualFold(name, string(BOLT)) {
		return BOLT, nil
	}
	format, err := afdo.ParseFormat(name)
	if err != nil {
		return "", errors.New("want gcov3 (GCC 16 and later), gcov2 (GCC 12 to 15), llvm or bolt")
	}
	return Format(format), nil
}

// Request says which profile to make.
type Request struct {
	Wanted derive.Wanted
	Event  string
	Format Format
	// Store is nil if the samples are not from one.
	Store store.Bucket
	// NoPrevious has the samples of an optimized build taken as they are.
	NoPrevious bool
	// FindPrevious, if set, is asked for the last good profile before the store is. It is given the path
	// that the compiler was, and returns the profile and where it lay, or nil.
	FindPrevious func(builtWith string) (_ *afdo.Profile, where string, _ error)
}

// ParseRows reads a selector and two times, any of which may be empty. An error is a [*query.ParameterError].
func ParseRows(selection, from, to string, now time.Time) (rows archive.Request, err error) {
	rows.Table = archive.Code
	if rows.Select, err = selector.Parse(selection); err != nil {
		return rows, &query.ParameterError{Name: "select", Err: err}
	}
	if from != "" {
		if rows.From, err = query.ParseTime(from, now); err != nil {
			return rows, &query.ParameterError{Name: "from", Err: err}
		}
	}
	if to != "" {
		if rows.To, err = query.ParseTime(to, now); err != nil {
			return rows, &query.ParameterError{Name: "to", Err: err}
		}
		if !rows.From.Before(rows.To) {
			return rows, &query.ParameterError{Name: "from", Err: fmt.Errorf("%s is not before --to %s", from, to)}
		}
	}
	rows.From = rows.From.Truncate(time.Hour) // Rows are hourly, and one that overlaps the range counts.
	return rows, nil
}

// ErrTooManyAddresses means that the counts outgrew their memory.
var ErrTooManyAddresses = errors.New("too many distinct addresses")

// Count adds up the store's rows of the wanted program, in at most maxBytes of memory. Zero is no bound.
func (r *Request) Count(ctx context.Context, rows archive.Request, maxBytes int64) (*derive.Counts, error) {
	counts := &derive.Counts{}
	return counts, archive.Scan(ctx, r.Store, rows, func(record arrow.Record) error {
		counts.AddWanted(record, r.Wanted)
		if maxBytes > 0 && counts.Bytes() > maxBytes {
			return fmt.Errorf("%w for %d MiB of memory; choose a shorter time or one build ID, or use --store", ErrTooManyAddresses, maxBytes>>20)
		}
		return ctx.Err()
	})
}

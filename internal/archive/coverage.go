package archive

import (
	"encoding/json"
	"errors"
	"fmt"
	"iter"
	"math/bits"
	"slices"
	"strconv"
	"time"

	"github.com/zeebo/xxh3"
)

// Keys in the metadata of a roll-up's part. With its coverage inside the part, one rename replaces both.
const (
	coverageKey = "fleetprof.coverage"
	// sourcesKey lists commit files that a part holds whole. The first release writes and reads only this.
	sourcesKey = "fleetprof.sources"

	coverageVersion = 1
)

// Hours is a set of the hours of one date. Bit 0 is the hour after midnight.
type Hours uint32

// AllHours is a whole date.
const AllHours Hours = 1<<24 - 1

// HoursBetween returns the hours of a date that overlap from <= time < to. A zero time is no bound.
func HoursBetween(date, from, to time.Time) (hours Hours) {
	for hour := range AllHours.Each() {
		start := hour.Start(date)
		if (from.IsZero() || start.Add(time.Hour).After(from)) && (to.IsZero() || start.Before(to)) {
			hours |= hour
		}
	}
	return hours
}

// Each yields the hours one by one, in order.
func (h Hours) Each() iter.Seq[Hours] {
	return func(yield func(Hours) bool) {
		for rest := h; rest != 0; rest &= rest - 1 {
			if !yield(rest & -rest) {
				return
			}
		}
	}
}

// Count returns the number of hours.
func (h Hours) Count() int { return bits.OnesCount32(uint32(h)) }

// Start returns when the first of the hours begins on a date.
func (h Hours) Start(date time.Time) time.Time {
	return date.Add(time.Duration(bits.TrailingZeros32(uint32(h))) * time.Hour)
}

// Services is a range of service names: From <= name < To. An empty To is no bound, so the zero value is all services.
type Services struct {
	From string `json:"from,omitempty"`
	To   string `json:"to,omitempty"`
}

// Has reports whether a service lies in the range.
func (s Services) Has(name string) bool { return s.From <= name && (s.To == "" || name < s.To) }

// Intersect returns the range that two share, if any.
func (s Services) Intersect(other Services) (_ Services, found bool) {
	s.From = max(s.From, other.From)
	if s.To == "" || other.To != "" && other.To < s.To {
		s.To = other.To
	}
	return s, s.To == "" || s.From < s.To
}

// Region is the rows of some services in some hours of a date.
type Region struct {
	Services
	Hours Hours `json:"hours"`
}

// Block is the rows that some commit files have in a region.
type Block struct {
	Region
	// Sources are the files' names, without their folder.
	Sources []string `json:"sources"`
}

// Coverage says which rows of a date a part holds. No row is in two parts of one table.
type Coverage []Block

// Add returns the coverage with a block more. Blocks that differ only in their sources, or that adjoin, become one.
func (c Coverage) Add(block Block) Coverage {
	block.Sources = slices.Compact(slices.Sorted(slices.Values(block.Sources)))
	for i, old := range slices.Backward(c) {
		switch {
		case old.Region == block.Region:
			block.Sources = slices.Concat(old.Sources, block.Sources)
		case old.Hours == block.Hours && old.To != "" && old.To == block.From && slices.Equal(old.Sources, block.Sources):
			block.From = old.From
		default:
			continue
		}
		return slices.Delete(slices.Clone(c), i, i+1).Add(block)
	}
	return append(c, block)
}

// Hours returns the hours of all blocks.
func (c Coverage) Hours() (hours Hours) {
	for _, block := range c {
		hours |= block.Hours
	}
	return hours
}

// Sources returns the commit files of all blocks, sorted.
func (c Coverage) Sources() (names []string) {
	for _, block := range c {
		names = append(names, block.Sources...)
	}
	slices.Sort(names)
	return slices.Compact(names)
}

type storedCoverage struct {
	Version int      `json:"version"`
	Blocks  Coverage `json:"blocks"`
}

// Metadata returns what a part with this coverage says of itself. With wholeFiles, which
// promises that the part has every row of its sources, the first release can read it too.
func (c Coverage) Metadata(wholeFiles bool) (map[string]string, error) {
	blocks, err := json.Marshal(storedCoverage{coverageVersion, c})
	if err != nil || !wholeFiles {
		return map[string]string{coverageKey: string(blocks)}, err
	}
	sources, err := json.Marshal(c.Sources())
	return map[string]string{coverageKey: string(blocks), sourcesKey: string(sources)}, err
}

// Stamp tells a part from any that holds other rows. Better names do not change it.
func (f *File) Stamp() string {
	text, found := f.Lookup(coverageKey)
	if !found {
		text, _ = f.Lookup(sourcesKey)
	}
	return strconv.FormatUint(xxh3.HashString(text), 16)
}

// CoverageMetadata returns the entries with which the file says what it holds, for a copy of it.
func (f *File) CoverageMetadata() map[string]string {
	metadata := map[string]string{}
	for _, key := range []string{coverageKey, sourcesKey} {
		if text, found := f.Lookup(key); found {
			metadata[key] = text
		}
	}
	return metadata
}

// Coverage reads what a part of a roll-up holds.
func (f *File) Coverage() (Coverage, error) {
	stored := storedCoverage{Version: coverageVersion}
	err := f.guard(func() error {
		if text, found := f.Lookup(coverageKey); found {
			return json.Unmarshal([]byte(text), &stored)
		}
		text, found := f.Lookup(sourcesKey)
		if !found {
			return errors.New("it does not say which files it was made from")
		}
		stored.Blocks = Coverage{{Region: Region{Hours: AllHours}}}
		return json.Unmarshal([]byte(text), &stored.Blocks[0].Sources)
	})
	if stored.Version > coverageVersion {
		return nil, fmt.Errorf("%s lists its sources in version %d, and this release reads up to %d; upgrade fleetprof", f.location, stored.Version, coverageVersion)
	}
	return stored.Blocks, err
}

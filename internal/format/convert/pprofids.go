package convert

import (
	"slices"

	"github.com/google/pprof/profile"
)

// parseWithZeroIDs reads a profile that is sound but for IDs of 0, which pprof reserves. It returns nil for any other.
func parseWithZeroIDs(data []byte) *profile.Profile {
	p, err := profile.ParseUncompressed(data)
	if err != nil {
		return nil
	}
	// The parser leaves a line that names function 0 without a function.
	var unlinked []*profile.Line
	for _, location := range p.Location {
		for i := range location.Line {
			if location.Line[i].Function == nil {
				unlinked = append(unlinked, &location.Line[i])
			}
		}
	}
	unnumbered := slices.DeleteFunc(slices.Clone(p.Function), func(f *profile.Function) bool { return f.ID != 0 })
	for i, line := range unlinked {
		if len(unnumbered) == len(unlinked) { // Pyroscope's .NET SDK wrote a function for each line, in order.
			line.Function = unnumbered[i]
		} else if len(unnumbered) == 1 { // Others count from 0.
			line.Function = unnumbered[0]
		}
	}
	if len(unnumbered) > 0 {
		for i, f := range p.Function {
			f.ID = uint64(i + 1)
		}
	}
	replaceZeroID(p.Location, func(l *profile.Location) *uint64 { return &l.ID })
	replaceZeroID(p.Mapping, func(m *profile.Mapping) *uint64 { return &m.ID })
	if p.CheckValid() != nil {
		return nil
	}
	return p
}

// replaceZeroID numbers the first entry that has ID 0. Several cannot be told apart, and stay invalid.
func replaceZeroID[T any](table []T, id func(T) *uint64) {
	var greatest uint64
	for _, entry := range table {
		greatest = max(greatest, *id(entry))
	}
	if i := slices.IndexFunc(table, func(entry T) bool { return *id(entry) == 0 }); i >= 0 {
		*id(table[i]) = greatest + 1
	}
}

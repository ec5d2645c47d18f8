package archive

import (
	"slices"
	"time"
)

// Within narrows a source to a range of services, and reports whether it may still have rows.
func (s Source) Within(index *Index, services Services) (_ Source, hasRows bool) {
	regions := s.Regions
	if regions == nil {
		regions = []Region{{Hours: AllHours}}
	}
	s.Regions = nil
	for _, region := range regions {
		var overlaps bool
		if region.Services, overlaps = region.Intersect(services); overlaps && (s.Entry == nil || index.hasRows(s.Entry, region)) {
			s.Regions = append(s.Regions, region)
		}
	}
	return s, s.Regions != nil
}

func (x *Index) hasRows(entry *Entry, region Region) bool {
	for place := range entry.Services.EachSet() {
		if region.Has(x.Services[place]) {
			return entry.Hours&region.Hours != 0
		}
	}
	return false
}

// keepRegions narrows a group to the rows that lie in one of the regions, unless those are nil.
func (g *Group) keepRegions(regions []Region) error {
	if regions == nil || g.Len() == 0 {
		return nil
	}
	regions, holdAll := g.regionsNear(regions)
	if len(regions) == 0 {
		g.rows = []int32{}
	}
	if len(regions) == 0 || holdAll {
		return nil
	}

	times, err := g.whole("time")
	if err != nil {
		return err
	}
	services, err := g.whole("service")
	if err != nil {
		return err
	}
	names := services.Leaves[0].Dictionary
	kept := make([]Hours, names.Len())
	for code := range kept {
		for _, region := range regions {
			if region.Has(names.Text(int32(code))) {
				kept[code] |= region.Hours
			}
		}
	}
	g.keep(func(row int) bool { return kept[services.Int32(row)]&hourAt(times.Int64(row)) != 0 })
	return nil
}

// regionsNear returns the regions in which, by its statistics, a group may have rows, and whether one of them has all its rows.
func (g *Group) regionsNear(regions []Region) (near []Region, holdAll bool) {
	hours := AllHours
	if first, last, known := g.bounds("time"); known {
		from := time.UnixMicro(first.Int64()).UTC()
		if to := time.UnixMicro(last.Int64() + 1); !to.After(from.Truncate(day).Add(day)) {
			hours = HoursBetween(from.Truncate(day), from, to)
		}
	}
	least, greatest, known := g.textBounds("service")
	near = slices.DeleteFunc(slices.Clone(regions), func(r Region) bool {
		return r.Hours&hours == 0 || known && (greatest < r.From || r.To != "" && least >= r.To)
	})
	return near, slices.ContainsFunc(near, func(r Region) bool {
		return r.Hours&hours == hours && (r.Services == Services{} || known && r.Has(least) && r.Has(greatest))
	})
}

package maintain

import (
	"cmp"
	"fmt"
	"maps"
	"slices"
	"strings"
	"time"

	"github.com/fleetprof/fleetprof/internal/archive"
)

const (
	// DefaultPartRows makes an hourly part of some tens of megabytes, in some seconds.
	DefaultPartRows = 2_000_000
	// A daily part is made from this many times the rows of an hourly one, since it keeps fewer of them.
	dailyPartFactor = 8
	// Late rows join a part until it is this many times its planned size. Then they start another.
	lateRoomFactor = 2
	// fileCostRows is about how many rows could be merged in the time that opening a file takes on S3.
	fileCostRows = 1000

	// wholeDayPart is the name of a date's daily roll-up for as long as that is one file.
	wholeDayPart = "hours"
)

// unit is rows that go into a roll-up together, unless they are cut by service: those that one file has in one cell.
type unit struct {
	archive.Block
	entry *archive.Entry
}

// partPlanner gives the rows that no part of a roll-up is planned to hold to one, within a bound on its size.
type partPlanner struct {
	*archive.Listing
	rollUp   archive.Table
	partRows int64
	changed  bool
}

func newPartPlanner(listing *archive.Listing, rollUp archive.Table, partRows int64) *partPlanner {
	p := &partPlanner{Listing: listing, rollUp: rollUp, partRows: cmp.Or(partRows, DefaultPartRows)}
	if rollUp == archive.Daily {
		p.partRows *= dailyPartFactor
	}
	return p
}

// plan plans the units of some hours, and reports whether it changed the index.
func (p *partPlanner) plan(units []unit, hours archive.Hours) bool {
	if p.rollUp == archive.Daily {
		p.pack(units)
		return p.changed
	}
	for hour := range hours.Each() {
		p.pack(slices.DeleteFunc(slices.Clone(units), func(u unit) bool { return u.Hours != hour }))
	}
	return p.changed
}

func (p *partPlanner) keys() []string {
	return slices.DeleteFunc(slices.Sorted(maps.Keys(p.Index.Parts)), func(key string) bool { return archive.TableOf(key) != p.rollUp })
}

// unplanned returns the units of some hours that are in no plan, by hour and then by service.
func (p *partPlanner) unplanned(hours archive.Hours) (units []unit, _ error) {
	for _, object := range p.Parts {
		// A part that the index has not seen may hold any rows.
		if archive.TableOf(object.Key) == p.rollUp && p.Index.Parts[object.Key] == nil {
			return nil, fmt.Errorf("%s is not in its index yet", object.Key)
		}
	}
	grid := archive.NewGrid(p.Index, hours)
	var plans archive.Coverage
	for _, key := range p.keys() {
		plans = append(plans, p.Index.Parts[key].Planned...)
	}
	planned := grid.Lay(plans)
	// A daily part is made from hourly ones, whose rows cannot be told apart by their source.
	var finer []archive.Layer
	var finerEntries []*archive.Entry
	for _, object := range p.Parts {
		if part := p.Index.Parts[object.Key]; p.rollUp == archive.Daily && archive.TableOf(object.Key) == archive.Hourly && part.Describes(object) {
			finer, finerEntries = append(finer, grid.Lay(part.Planned)), append(finerEntries, part.Held)
		}
	}
	files := grid.LayFiles(slices.DeleteFunc(slices.Clone(p.Files), func(name string) bool { return p.Index.Files[name] == nil }))

	for cell := range grid.Cells() {
		taken := planned.In(cell)
		for i, layer := range finer {
			if !layer.Touches(cell) {
				continue
			}
			all := layer.In(cell)
			if sources := all.Difference(taken); sources.Any() {
				share := *finerEntries[i]
				share.Rows = share.Rows * int64(sources.Count()) / int64(all.Count())
				units = append(units, unit{archive.Block{Region: cell, Sources: grid.Names(sources)}, &share})
				taken.InPlaceUnion(sources)
			}
		}
		names := grid.Names(files.In(cell).Difference(taken))
		// Files of about the same time share the most rows.
		slices.SortFunc(names, func(a, b string) int {
			return cmp.Or(p.Index.Files[a].First-p.Index.Files[b].First, strings.Compare(a, b))
		})
		for _, name := range names {
			units = append(units, unit{archive.Block{Region: cell, Sources: []string{name}}, p.Index.Files[name]})
		}
	}
	return units, nil
}

// eachService estimates the rows that each service has in a unit.
func (p *partPlanner) eachService(u unit, visit func(service string, rows float64)) {
	var total float64
	for place := range u.entry.Services.EachSet() {
		total += float64(p.Index.ServiceRows[place])
	}
	for place := range u.entry.Services.EachSet() {
		if service := p.Index.Services[place]; u.Has(service) {
			visit(service, float64(u.entry.Rows)/float64(max(u.entry.Hours.Count(), 1))*float64(p.Index.ServiceRows[place])/max(total, 1))
		}
	}
}

func (p *partPlanner) cost(u unit) int64 {
	var sum float64
	p.eachService(u, func(_ string, rows float64) { sum += rows })
	if sum > 0 && p.partRows >= DefaultPartRows {
		sum += fileCostRows
	}
	return int64(sum)
}

// pack gives each unit to a part that has its cell already, or else to a new one.
func (p *partPlanner) pack(units []unit) {
	drafts, existing := map[*archive.PartEntry]*draft{}, p.keys()
	units = slices.DeleteFunc(units, func(u unit) bool {
		part := p.partFor(u, existing)
		if part != nil {
			if drafts[part] == nil {
				drafts[part] = &draft{PartEntry: part}
			}
			drafts[part].add(u, p.cost(u))
		}
		return part != nil
	})

	var fresh []*draft
	weights := map[string]float64{}
	for _, u := range units {
		p.eachService(u, func(service string, rows float64) { weights[service] += rows })
	}
	for _, services := range cutServices(weights, float64(p.partRows)) {
		var current *draft
		for _, u := range units {
			var overlaps bool
			if u.Services, overlaps = u.Intersect(services); !overlaps {
				continue
			}
			// A little more than the bound is better than a second part of a few rows.
			cost := p.cost(u)
			if current == nil || current.PlannedRows > 0 && current.PlannedRows+cost > p.partRows+p.partRows/4 {
				current = &draft{PartEntry: new(archive.PartEntry)}
				fresh = append(fresh, current)
			}
			current.add(u, cost)
		}
	}
	for _, d := range fresh {
		d.finish()
		p.Index.Parts[p.freeKey(d.Planned.Hours(), len(fresh) == 1 && len(existing) == 0)] = d.PartEntry
	}
	for _, d := range drafts {
		d.finish()
	}
	p.changed = p.changed || len(fresh)+len(drafts) > 0
}

// partFor returns a part with room that already has rows of a unit's cell, or for a daily one, of its services.
func (p *partPlanner) partFor(u unit, keys []string) (found *archive.PartEntry) {
	cost := p.cost(u)
	for _, key := range keys {
		part := p.Index.Parts[key]
		if part.PlannedRows+cost > lateRoomFactor*p.partRows && cost > 0 {
			continue
		}
		for _, block := range part.Planned {
			if _, overlaps := block.Intersect(u.Services); overlaps && block.Hours&u.Hours != 0 {
				return part
			} else if overlaps && p.rollUp == archive.Daily {
				found = part
			}
		}
	}
	return found
}

func (p *partPlanner) freeKey(hours archive.Hours, alone bool) string {
	stem := hours.Start(time.Time{}).Format("15")
	if p.rollUp == archive.Daily {
		stem = wholeDayPart
	}
	for n := 0; ; n++ {
		key := p.rollUp.Key(p.Date, fmt.Sprintf("%s-%d", stem, n))
		if p.rollUp == archive.Daily && alone && n == 0 {
			key = p.rollUp.Key(p.Date, stem)
		}
		if p.Index.Parts[key] == nil {
			return key
		}
	}
}

// draft gathers units for one part.
type draft struct {
	*archive.PartEntry
	regions []archive.Region
	sources map[archive.Region][]string
}

func (d *draft) add(u unit, cost int64) {
	if d.sources == nil {
		d.sources = map[archive.Region][]string{}
	}
	if d.sources[u.Region] == nil {
		d.regions = append(d.regions, u.Region)
	}
	d.sources[u.Region] = append(d.sources[u.Region], u.Sources...)
	d.PlannedRows += cost
}

func (d *draft) finish() {
	for _, region := range d.regions {
		d.Planned = d.Planned.Add(archive.Block{Region: region, Sources: d.sources[region]})
	}
	d.Complete = false
}

// cutServices cuts all possible names into ranges that weigh at most a limit, but for those of a single service.
func cutServices(weights map[string]float64, limit float64) []archive.Services {
	ranges, weight := []archive.Services{{}}, 0.0
	for _, service := range slices.Sorted(maps.Keys(weights)) {
		if weight > 0 && weight+weights[service] > limit {
			ranges[len(ranges)-1].To = service
			ranges, weight = append(ranges, archive.Services{From: service}), 0
		}
		weight += weights[service]
	}
	return ranges
}

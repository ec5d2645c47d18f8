package archive

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"
	"time"

	"github.com/bits-and-blooms/bitset"

	"github.com/fleetprof/fleetprof/internal/store"
)

// Source is a file, or some regions of it, that a reader is to read.
type Source struct {
	Key   string
	Table Table
	Date  time.Time
	// Regions is nil if all rows count. The others are read from other sources, or are not wanted.
	Regions []Region
	// Entry is what the index says of the file. It is nil if the index is not up to date for it.
	Entry *Entry

	// stamp is that of the coverage for which a part was chosen.
	stamp string
	// object is the file as it was listed. Its tag is empty if the listing did not say.
	object store.Info
	// inMemory is the content of a file that is not yet committed.
	inMemory []byte
}

// Object describes the source's file as it was listed.
func (s Source) Object() store.Info {
	s.object.Key = s.Key
	return s.object
}

// Identity differs whenever the rows that the source gives could, in whichever store. It is empty if unknown.
func (s Source) Identity() string {
	if s.object.Tag == "" {
		return ""
	}
	return fmt.Sprintf("%q %s %#v", s.Key, s.object.Tag, s.Regions)
}

// Open opens the source's file. If that now holds other rows than it was chosen for, the error matches [store.ErrChanged].
func (s Source) Open(ctx context.Context, bucket store.Bucket) (*File, error) {
	if s.inMemory != nil {
		return s.openInMemory(bucket)
	}
	f, err := openFile(ctx, bucket, s.Object(), recallFooter)
	if err != nil {
		return nil, err
	}
	if s.stamp != "" && f.Stamp() != s.stamp {
		return nil, errors.Join(fmt.Errorf("%s: %w", f.location, store.ErrChanged), f.Close())
	}
	if f.regions = s.Regions; s.Table == Daily {
		f.rollUpOf = s.Date
	}
	return f, nil
}

// Want says which rows of a date [Listing.Choose] is to find, and where it may look.
type Want struct {
	Hours Hours
	// Service, unless nil, is the only service that matters.
	Service *string
	// Tables are those to read from, the preferred one first.
	Tables []Table

	// Extend, if set, is the key of a part that is to be written again with the rows of Planned.
	// It is the only part of its table that is read, and nothing that it holds is left out.
	Extend  string
	Planned Coverage
}

// Choice is some sources that together hold each row once.
type Choice struct {
	Sources []Source
	// Coverage is what they hold. It is set only for a part to extend.
	Coverage Coverage

	// considered names at least the commit files of which the sources hold rows in the wanted hours.
	considered []string
}

// part is a file of a roll-up while sources are chosen.
type part struct {
	key    string
	object store.Info
	table  Table
	// entry is what the index says of the version of the part that had entryStamp.
	entry      *Entry
	entryStamp string
	// coverage is at least what the part holds. With a stamp, it is exactly that.
	coverage Coverage
	stamp    string
	layer    Layer
}

// Choose finds the sources that hold the wanted rows. It opens a part only if it would be of use and the index does not vouch for it.
func (l *Listing) Choose(ctx context.Context, bucket store.Bucket, want Want) (Choice, error) {
	parts, err := l.candidates(ctx, bucket, want)
	for err == nil {
		c := l.newChooser(want, parts)
		c.chooseAll()
		unsure := slices.DeleteFunc(slices.Clone(parts), func(p *part) bool { return p.stamp != "" || c.regions[p.key] == nil })
		if len(unsure) == 0 {
			return c.choice(), nil
		}
		for _, p := range unsure {
			err = errors.Join(err, p.readCoverage(ctx, bucket))
		}
	}
	return Choice{}, err
}

func (l *Listing) candidates(ctx context.Context, bucket store.Bucket, want Want) (parts []*part, _ error) {
	for _, object := range l.Parts {
		p, entry := &part{key: object.Key, object: object, table: TableOf(object.Key)}, l.Index.Parts[object.Key]
		if !slices.Contains(want.Tables, p.table) || want.Extend != "" && p.table == TableOf(want.Extend) && p.key != want.Extend {
			continue
		}
		if entry.Describes(object) {
			p.entry, p.entryStamp = entry.Held, entry.Stamp
		}
		switch {
		case entry == nil || p.key == want.Extend:
			if err := p.readCoverage(ctx, bucket); err != nil {
				return nil, err
			}
		case p.entry != nil && entry.Complete:
			p.coverage, p.stamp = entry.Planned, entry.Stamp
		default:
			p.coverage = entry.Planned
		}
		parts = append(parts, p)
	}
	return parts, nil
}

func (p *part) readCoverage(ctx context.Context, bucket store.Bucket) error {
	f, err := openFile(ctx, bucket, p.object, recallFooter)
	if err != nil {
		return err
	}
	defer f.Close()
	p.coverage, err = f.Coverage()
	if p.stamp = f.Stamp(); p.stamp != p.entryStamp {
		p.entry = nil
	}
	return err
}

// chooser goes through the cells of one listing.
type chooser struct {
	*Listing
	want           Want
	grid           *Grid
	parts          []*part
	files, planned Layer

	// regions holds the cells that each key is read for, and partial the keys that have rows in other cells too.
	regions  map[string][]Region
	partial  map[string]bool
	coverage Coverage
}

func (l *Listing) newChooser(want Want, parts []*part) *chooser {
	c := &chooser{Listing: l, want: want, grid: NewGrid(l.Index, want.Hours), parts: parts, regions: map[string][]Region{}, partial: map[string]bool{}}
	for _, p := range parts {
		p.layer = c.grid.Lay(p.coverage)
	}
	c.files, c.planned = c.grid.LayFiles(l.Files), c.grid.Lay(want.Planned)
	return c
}

func (c *chooser) chooseAll() {
	passedOver := new(bitset.BitSet)
	for cell := range c.grid.Cells() {
		if c.want.Service != nil && !cell.Has(*c.want.Service) {
			continue
		}
		offers := c.offers(cell)
		taken, all := choose(offers)
		if c.want.Extend != "" {
			if len(offers) > 0 && offers[0].part != nil && offers[0].part.key == c.want.Extend && !all.IsSuperSet(offers[0].sources) {
				taken, all = takeInOrder(slices.All(offers))
			}
			if all.Any() {
				c.coverage = c.coverage.Add(Block{cell, c.grid.Names(all)})
			}
		}
		for _, one := range offers {
			i := slices.IndexFunc(taken, func(t offer) bool { return t.part == one.part })
			switch {
			case one.part != nil && i >= 0:
				c.take(one.part.key, cell)
			case one.part != nil:
				c.partial[one.part.key] = true
			case i >= 0:
				for _, name := range c.grid.Names(taken[i].sources) {
					c.take(c.Table.Folder(c.Date)+name, cell)
				}
				passedOver.InPlaceUnion(one.sources.Difference(taken[i].sources))
			default:
				passedOver.InPlaceUnion(one.sources)
			}
		}
	}
	folder := c.Table.Folder(c.Date)
	for _, name := range c.grid.Names(passedOver) {
		c.partial[folder+name] = true
	}
}

// offers returns what each table has in a cell, the preferred one first.
func (c *chooser) offers(cell Region) (offers []offer) {
	var planned *bitset.BitSet
	if c.want.Extend != "" {
		planned = c.planned.In(cell)
	}
	for _, table := range c.want.Tables {
		if table == c.Table {
			sources := c.files.In(cell)
			if planned != nil {
				sources.InPlaceIntersection(planned)
			}
			offers = append(offers, offer{sources: sources})
		}
		for _, p := range c.parts {
			if p.table != table || !p.layer.Touches(cell) {
				continue
			}
			if sources := p.layer.In(cell); sources.Any() && (planned == nil || p.key == c.want.Extend || planned.IsSuperSet(sources)) {
				offers = append(offers, offer{p, sources})
			}
		}
	}
	return offers
}

// take adds a cell to a key's regions. Cells come by hour and then by service.
func (c *chooser) take(key string, cell Region) {
	regions := c.regions[key]
	if last := len(regions) - 1; last >= 0 && regions[last].Hours == cell.Hours && regions[last].To == cell.From {
		regions[last].To = cell.To
	} else {
		c.regions[key] = append(regions, cell)
	}
}

func (c *chooser) choice() Choice {
	choice := Choice{Coverage: c.coverage, considered: c.grid.names}
	for _, key := range slices.Sorted(maps.Keys(c.regions)) {
		source := Source{Key: key, Table: TableOf(key), Date: c.Date}
		if i := slices.IndexFunc(c.parts, func(p *part) bool { return p.key == key }); i >= 0 {
			source.Entry, source.stamp, source.object = c.parts[i].entry, c.parts[i].stamp, c.parts[i].object
		} else {
			source.Entry, source.object = c.Index.Files[key[strings.LastIndexByte(key, '/')+1:]], c.described[key]
		}
		if c.partial[key] || c.want.Extend != "" {
			source.Regions = joinHours(c.regions[key])
		}
		choice.Sources = append(choice.Sources, source)
	}
	return choice
}

// joinHours makes one region of those that have the same services.
func joinHours(cells []Region) (regions []Region) {
	for _, cell := range cells {
		if i := slices.IndexFunc(regions, func(r Region) bool { return r.Services == cell.Services }); i >= 0 {
			regions[i].Hours |= cell.Hours
		} else {
			regions = append(regions, cell)
		}
	}
	return regions
}

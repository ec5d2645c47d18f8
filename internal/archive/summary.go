package archive

import (
	"bytes"

	"github.com/parquet-go/parquet-go"

	"github.com/fleetprof/fleetprof/internal/table/summary"
)

// forDetail returns the file's summary if it has one that is enough for a request, and otherwise the file itself.
func (f *File) forDetail(request *Request) (*File, error) {
	place, found := f.Lookup(summary.Key)
	if !found || request.Needs() != TotalsOnly {
		return f, nil
	}
	chosen := f
	err := f.guard(func() error {
		encoded, err := summary.Read(f.object, f.object.Size(), place)
		if encoded == nil {
			return err
		}
		object := &watchedObject{Object: memoryObject{bytes.NewReader(encoded)}}
		chosen = &File{object: object, key: f.key, location: f.location, rollUpOf: f.rollUpOf, regions: f.regions}
		if chosen.File, err = parquet.OpenFile(object, object.Size(), noSchema, parquet.SkipPageIndex(true), parquet.SkipBloomFilters(true)); err != nil {
			return err
		}
		chosen.leaves = leavesOf(chosen.File)
		return nil
	})
	return chosen, err
}

package nightly

import (
	"context"
	"errors"
	"io/fs"
	"slices"

	"github.com/fleetprof/fleetprof/internal/autofdo/derive"
	"github.com/fleetprof/fleetprof/internal/store"
	"github.com/fleetprof/fleetprof/sinks/afdo"
	"github.com/fleetprof/fleetprof/symbolize"
)

// previous returns the manifest's profile, or nil if that is gone or damaged: the night then makes one anew.
func (m *Manifest) previous(ctx context.Context, bucket store.Bucket) (*derive.Previous, error) {
	data, err := store.Read(ctx, bucket, m.stem+extensions[afdo.Gcov3])
	if err != nil && !errors.Is(err, fs.ErrNotExist) {
		return nil, err
	}
	var previous *derive.Previous
	if profile, _, err := afdo.Parse(data); err == nil {
		previous = &derive.Previous{Profile: profile, Report: &m.Report}
	}
	return previous, nil
}

// Previous returns the latest published profile of a build's program and its key, or nil if there is none.
func Previous(ctx context.Context, bucket store.Bucket, symbolizer *symbolize.Symbolizer, build *derive.Build) (_ *derive.Previous, key string, _ error) {
	programs, err := derive.Programs(ctx, symbolizer, []*derive.Build{build})
	if err != nil {
		return nil, "", err
	}
	published, err := list(ctx, bucket, Latest, namesakesOf(programs))
	if err != nil {
		return nil, "", err
	}
	stem := Latest + assignPaths(programs, published)[0]
	i := slices.IndexFunc(published, func(m *Manifest) bool { return m.stem == stem })
	if i < 0 {
		return nil, "", nil
	}
	previous, err := published[i].previous(ctx, bucket)
	return previous, stem + extensions[afdo.Gcov3], err
}

package annotate

import (
	"cmp"
	"context"
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/fleetprof/fleetprof/cmd/internal/query"
	"github.com/fleetprof/fleetprof/symbolize"
)

// Annotator joins a store's samples with its binaries. It is safe for concurrent use.
type Annotator struct {
	Engine     *query.Engine
	Symbolizer *symbolize.Symbolizer
}

// Annotate answers a request, but for [Annotation.AddSource]. If no sample matches, the error is a [*query.EmptyError].
func (a *Annotator) Annotate(ctx context.Context, r *Request) (*Annotation, error) {
	name := symbolize.Demangle(r.Function)
	found, err := a.Engine.StacksOf(ctx, *r.Query, r.Function)
	if err == nil && len(found.Sites) == 0 && name != r.Function {
		found, err = a.Engine.StacksOf(ctx, *r.Query, name)
	} else {
		name = r.Function
	}
	if err != nil {
		return nil, err
	}
	if len(found.Sites) == 0 {
		return nil, explainAbsence(name, r.Query.Selection, found.Functions)
	}
	builds, err := chooseBuilds(name, found, r.BuildID)
	if err != nil {
		return nil, err
	}
	result := &Annotation{Function: name, Event: found.Event, Total: found.Total, Others: []*Listing{}, Notes: append([]string{}, found.Notes...)}
	var functions []*function
	for i, b := range builds {
		if i >= r.Limit {
			result.Others = append(result.Others, b.newListing(b.Cost))
			continue
		}
		if err := b.open(ctx, a.Symbolizer); err != nil {
			return nil, err
		}
		defer b.close()
		functions = append(functions, b.functions(name, found)...)
	}
	slices.SortStableFunc(functions, func(a, b *function) int { return cmp.Compare(b.Total, a.Total) })
	for i, f := range functions {
		if i >= r.Limit {
			result.Others = append(result.Others, f.Listing)
			continue
		}
		f.listCode(ctx, r.Context)
		f.listLines()
		result.Listings = append(result.Listings, f.Listing)
	}
	slices.SortStableFunc(result.Others, func(a, b *Listing) int { return cmp.Compare(b.Total, a.Total) })
	return result, ctx.Err()
}

// chooseBuilds returns the builds whose IDs have a prefix, heaviest first.
func chooseBuilds(name string, found *query.FunctionStacks, prefix string) ([]*build, error) {
	byKey, ofSite := map[string]*build{}, make([]*build, len(found.Sites))
	for i, site := range found.Sites {
		key := cmp.Or(site.BuildID, site.Binary)
		if byKey[key] == nil {
			byKey[key] = &build{id: site.BuildID, binary: site.Binary}
		}
		ofSite[i] = byKey[key]
		ofSite[i].binary, ofSite[i].sites = min(ofSite[i].binary, site.Binary), append(ofSite[i].sites, int32(i))
	}
	for i, stack := range found.Stacks {
		for _, passage := range stack.Passages {
			ofSite[passage.Site].add(i, stack.Counts, passage.Leaf)
		}
	}
	all := slices.SortedFunc(maps.Values(byKey), func(a, b *build) int {
		return cmp.Or(cmp.Compare(b.Total, a.Total), cmp.Compare(a.id, b.id), cmp.Compare(a.binary, b.binary))
	})
	chosen := slices.DeleteFunc(slices.Clone(all), func(b *build) bool { return !strings.HasPrefix(b.id, prefix) })
	if len(chosen) > 0 {
		return chosen, nil
	}
	var names []string
	for _, b := range all {
		names = append(names, strings.TrimSpace(b.id+" "+b.binary))
	}
	return nil, &query.EmptyError{Reason: fmt.Sprintf("%.200q has no samples in a build whose ID begins with %.200q, only in %s", name, prefix, quoteFirst(names))}
}

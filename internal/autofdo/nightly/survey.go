package nightly

import (
	"context"
	"iter"
	"maps"
	"regexp"
	"slices"
	"strings"
	"time"

	"github.com/fleetprof/fleetprof/internal/archive"
	"github.com/fleetprof/fleetprof/internal/archive/selector"
	"github.com/fleetprof/fleetprof/internal/autofdo/derive"
	"github.com/fleetprof/fleetprof/internal/store"
	"github.com/fleetprof/fleetprof/internal/table/columns"
)

// maxServices bounds the services that a [Binary] lists. A library that more of them load is looked for in all.
const maxServices = 32

// Binary says where the rows of one file name lie. It is the least that can be published
// on its own, since the programs of one name share out their paths. It travels as JSON.
type Binary struct {
	Name string `json:"name"`
	// Versions are the other file names of a library. They may share a SONAME.
	Versions []string `json:"versions,omitempty"`
	// Services is empty if there are many.
	Services []string `json:"services,omitempty"`
	// From and To lie within the night's window, and around all of its rows.
	From time.Time `json:"from"`
	To   time.Time `json:"to"`
}

// Survey returns the binaries that were sampled in a night's window, by name. It reads no addresses or counts.
func Survey(ctx context.Context, bucket store.Bucket, options Options) ([]Binary, error) {
	found, request := map[string]*Binary{}, options.window()
	request.Columns = []string{"binary", "service"}
	err := archive.ScanGroups(ctx, bucket, request, func(group *archive.Group) error {
		first, last, err := group.Times()
		if err != nil {
			return err
		}
		read, err := group.Columns(request.Columns...)
		if err != nil {
			return err
		}
		for mapped, service := range distinctPairs(&read[0], &read[1]) {
			name := asInJSON(derive.BinaryName(mapped))
			stem := libraryStem(name)
			if found[stem] == nil {
				found[stem] = &Binary{Name: name, From: first}
			}
			found[stem].include(name, asInJSON(service), first, last.Add(time.Microsecond))
		}
		return nil
	})
	if err != nil {
		return nil, err
	}
	var binaries []Binary
	for _, name := range slices.Sorted(maps.Keys(found)) {
		if len(found[name].Services) > maxServices {
			found[name].Services = nil
		}
		names := slices.Sorted(slices.Values(found[name].names()))
		found[name].Name, found[name].Versions = names[0], names[1:]
		binaries = append(binaries, *found[name])
	}
	return binaries, nil
}

func distinctPairs(a, b *columns.Column) iter.Seq2[string, string] {
	return func(yield func(string, string) bool) {
		seen, previous := map[[2]int32]bool{}, [2]int32{-1, -1}
		for row := range a.Leaves[0].Int32s {
			pair := [2]int32{a.Int32(row), b.Int32(row)}
			if pair == previous {
				continue
			}
			if !seen[pair] && !yield(a.Text(row), b.Text(row)) {
				return
			}
			seen[pair], previous = true, pair
		}
	}
}

func (b *Binary) names() []string { return append([]string{b.Name}, b.Versions...) }

func (b *Binary) include(name, service string, from, to time.Time) {
	if name != b.Name && !slices.Contains(b.Versions, name) {
		b.Versions = append(b.Versions, name)
	}
	if len(b.Services) <= maxServices && !slices.Contains(b.Services, service) {
		b.Services = append(b.Services, service)
	}
	if from.Before(b.From) {
		b.From = from
	}
	if to.After(b.To) {
		b.To = to
	}
}

// narrow returns a request for at least the binary's rows among those of a night.
func (b *Binary) narrow(request archive.Request) (archive.Request, error) {
	// These are the paths that [derive.BinaryName] can turn into the names.
	path, err := selector.Pattern("binary", `((.*/)?(`+anyOf(b.names())+`)/*)?( \(deleted\))?`)
	request.From, request.To, request.Select = b.From, b.To, request.Select.And(path)
	if err != nil || len(b.Services) == 0 {
		return request, err
	}
	service, err := selector.Pattern("service", anyOf(b.Services))
	request.Select = request.Select.And(service)
	return request, err
}

func anyOf(texts []string) (pattern string) {
	var quoted []string
	for _, text := range texts {
		quoted = append(quoted, regexp.QuoteMeta(text))
	}
	return strings.Join(quoted, "|")
}

// asInJSON turns each byte that is not UTF-8 into U+FFFD. A regular expression reads it as that too.
func asInJSON(text string) string { return string([]rune(text)) }

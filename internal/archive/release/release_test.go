package release

import (
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"testing"
	"time"

	"github.com/fleetprof/fleetprof/aggregate"
	"github.com/fleetprof/fleetprof/internal/archive"
	"github.com/fleetprof/fleetprof/internal/store"
	"github.com/fleetprof/fleetprof/internal/testkit/rows"
)

func row(minute time.Duration, host, release string) aggregate.Row {
	return aggregate.Row{
		Time: rows.Start.Add(minute * time.Minute).UnixMicro(), Series: rows.CPU("api", host, "release", release),
		Stack: rows.Stack("main"), Counts: aggregate.Counts{Samples: 1},
	}
}

func TestOldestComesFirst(t *testing.T) {
	var byName []aggregate.Row
	versions := []string{"1.9", "1.10", "2.0-rc1", "2.0.rc2", "2.0", "2.0.1"}
	for _, name := range versions {
		byName = append(byName, row(0, "h1", name))
	}
	for name, c := range map[string]struct {
		files [][]aggregate.Row
		want  []string
	}{
		"began first":   {[][]aggregate.Row{{row(5, "h1", "b"), row(30, "h1", "a"), row(30, "h2", "a")}}, []string{"b", "a"}},
		"on more hosts": {[][]aggregate.Row{{row(0, "h1", "a")}, {row(0, "h2", "b"), row(9, "h3", "b")}}, []string{"b", "a"}},
		"stored first":  {[][]aggregate.Row{{row(0, "h1", "b")}, {row(0, "h1", "a")}}, []string{"b", "a"}},
		"ended first":   {[][]aggregate.Row{{row(0, "h1", "b"), row(0, "h1", "a"), row(1, "h1", "a")}}, []string{"b", "a"}},
		"lower version": {[][]aggregate.Row{byName}, versions},
	} {
		t.Run(name, func(t *testing.T) {
			folder := t.TempDir()
			for i, file := range c.files {
				rows.Commit(t, store.Folder(folder), fmt.Sprint(i), file)
				stored := rows.Start.Add(time.Duration(i) * time.Second)
				if err := os.Chtimes(filepath.Join(folder, archive.Samples.Key(rows.Start, fmt.Sprint(i))), stored, stored); err != nil {
					t.Fatal(err)
				}
			}
			var releases []Release
			for _, value := range slices.Backward(c.want) {
				releases = append(releases, Release{Key: Key{"api", "release", value}, First: rows.Start})
			}
			err := Sort(t.Context(), store.Folder(folder), archive.Request{Table: archive.Samples}, releases)
			if err != nil || !slices.EqualFunc(releases, c.want, func(r Release, value string) bool { return r.Value == value }) {
				t.Errorf("want %q, got %v, %v", c.want, releases, err)
			}
		})
	}
}

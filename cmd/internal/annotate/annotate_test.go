package annotate

import (
	"fmt"
	"net/url"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/fleetprof/fleetprof/aggregate"
	"github.com/fleetprof/fleetprof/cmd/internal/annotate/source"
	"github.com/fleetprof/fleetprof/cmd/internal/query"
	"github.com/fleetprof/fleetprof/internal/store"
	"github.com/fleetprof/fleetprof/internal/testkit/rows"
	"github.com/fleetprof/fleetprof/symbolize"
)

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func at(binary, buildID, function, file string, start, line uint32) *aggregate.Location {
	frame := aggregate.Frame{Function: function, SystemName: function, File: file, StartLine: start, Line: line}
	return aggregate.NewLocation(aggregate.Location{Binary: binary, BuildID: buildID, Frames: []aggregate.Frame{frame}})
}

// sampled takes the locations leaf first.
func sampled(samples int64, stack ...*aggregate.Location) aggregate.Row {
	return aggregate.Row{Time: rows.Start.UnixMicro(), Series: rows.CPU("shop", "h"), Stack: aggregate.NewStack(stack), Counts: aggregate.Counts{Samples: samples, Value: samples}}
}

// annotator returns a function that answers a URL's query from some rows and source files.
func annotator(t *testing.T, files map[string]string, stored ...aggregate.Row) func(string) (*Annotation, error) {
	bucket, folder := store.Folder(t.TempDir()), t.TempDir()
	rows.Commit(t, bucket, "rows", stored)
	for name, text := range files {
		must(t, os.MkdirAll(filepath.Dir(filepath.Join(folder, name)), 0o755))
		must(t, os.WriteFile(filepath.Join(folder, name), []byte(text), 0o644))
	}
	symbolizer, err := symbolize.New(symbolize.Options{Store: bucket})
	must(t, err)
	t.Cleanup(func() { symbolizer.Close() })
	sources, err := source.NewFinder([]string{folder}, symbolize.Options{})
	must(t, err)
	return func(parameters string) (*Annotation, error) {
		values, err := url.ParseQuery(parameters)
		must(t, err)
		request, err := Parse(values, time.Now())
		if err != nil {
			return nil, err
		}
		annotation, err := (&Annotator{&query.Engine{Store: bucket}, symbolizer}).Annotate(t.Context(), request)
		if err == nil {
			annotation.AddSource(t.Context(), sources, request.Context)
		}
		return annotation, err
	}
}

func wantLines(t *testing.T, file *File, want ...string) {
	t.Helper()
	var got []string
	for _, line := range file.Lines {
		got = append(got, strings.TrimSpace(fmt.Sprintf("%d %d/%d %s", line.Number, line.Self, line.Total, line.Text)))
	}
	if !slices.Equal(got, want) {
		t.Errorf("got the lines %q, want %q", got, want)
	}
}

func TestARecursivePythonFunctionCountsEachStackOnce(t *testing.T) {
	walk := func(line uint32) *aggregate.Location { return at("[python]", "", "walk", "/srv/tree.py", 2, line) }
	other := at("[python]", "", "visit", "/srv/tree.py", 9, 9)
	ask := annotator(t, map[string]string{"tree.py": "one\ntwo\nthree\nfour\nfive\nsix\nseven\neight\nnine"},
		sampled(5, walk(3), walk(7), walk(7)), sampled(2, other, walk(7)), sampled(1, walk(0)), sampled(4, other))
	got, err := ask("function=walk&context=1")
	must(t, err)
	listing := got.Listings[0]
	if len(got.Listings) != 1 || got.Total != 12 || listing.Self != 6 || listing.Total != 8 || len(listing.Copies)+len(listing.Notes) > 0 {
		t.Errorf("got %+v in %+v", listing, got)
	}
	wantLines(t, listing.Files[0], "0 1/1", "2 0/0 two", "3 5/5 three", "4 0/0 four", "6 0/0 six", "7 0/7 seven", "8 0/0 eight")

	got, err = ask("function=walk&context=0&focus=visit")
	must(t, err)
	wantLines(t, got.Listings[0].Files[0], "7 0/2 seven")
}

func TestAJavaMethodFindsItsPackage(t *testing.T) {
	ask := annotator(t, map[string]string{"src/shop/Cart.java": "right", "src/old/Cart.java": "wrong"}, sampled(1, at("[java]", "", "shop.Cart.total", "Cart.java", 0, 1)))
	got, err := ask("function=shop.Cart.total")
	must(t, err)
	wantLines(t, got.Listings[0].Files[0], "1 1/1 right")
}

func TestBuildsAndNamesakesAreApart(t *testing.T) {
	ask := annotator(t, map[string]string{"a.c": "too short"},
		sampled(4, at("/bin/app", "aa11", "init", "a.c", 1, 2)), sampled(3, at("/old/app", "aa11", "init", "a.c", 1, 2)),
		sampled(2, at("/bin/app", "aa11", "init", "b.c", 1, 2)), sampled(5, at("/bin/app", "bb22", "init", "a.c", 1, 2)))
	for parameters, want := range map[string]string{
		"":            "aa11 a.c 7, bb22 a.c 5, aa11 b.c 2, ",
		"build-id=BB": "bb22 a.c 5, ",
		"limit=1":     "aa11 a.c 7, bb22  5, aa11 b.c 2, ",
	} {
		annotation, err := ask("function=init&" + parameters)
		must(t, err)
		got := ""
		for _, listing := range append(annotation.Listings, annotation.Others...) {
			got += fmt.Sprintf("%s %s %d, ", listing.BuildID, listing.File, listing.Total)
		}
		first := annotation.Listings[0]
		if got != want || !strings.Contains(first.Notes[0], "fleetprof symbols add") || !strings.Contains(first.Files[0].Note, "ends before line 2") {
			t.Errorf("%s: got %q with %q and %q, want %q", parameters, got, first.Notes, first.Files[0].Note, want)
		}
	}
}

func TestMistakesAreExplained(t *testing.T) {
	var stored []aggregate.Row
	for _, name := range []string{"shop::Cart::total", "std::sort<a::b>", "checksum", "main"} {
		stored = append(stored, sampled(1, at("/bin/app", "aa11", name, "a.c", 1, 2)))
	}
	ask := annotator(t, nil, stored...)
	for parameters, want := range map[string]string{
		"function=total":                 `did you mean "shop::Cart::total"?`,
		"function=Cart::total(int)":      `did you mean "shop::Cart::total"?`,
		"function=Cart.totl":             `did you mean "shop::Cart::total"?`,
		"function=std::srot":             `did you mean "std::sort<a::b>"?`,
		"function=CheckSum":              `did you mean "checksum"?`,
		"function=zebra":                 "'fleetprof query' lists",
		"function=main&focus=checksum":   "no stack in focus",
		"function=main&build-id=ff":      `only in "aa11 /bin/app"`,
		"function=main&select=service=x": "no samples match",
		"function=main&contxt=1":         "no such parameter",
		"function=main&context=-1":       "not a number from 0",
		"function=main&format=svg":       "not one of text, json",
		"":                               "give the name",
	} {
		if _, err := ask(parameters); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("%s: got %v, want %q", parameters, err, want)
		}
	}
	if got, err := ask("function=_ZN4shop4Cart5totalEi"); err != nil || got.Function != "shop::Cart::total" {
		t.Errorf("a mangled name gives %+v, %v", got, err)
	}
}

func TestOutsideTextCannotMoveTheCursor(t *testing.T) {
	ask := annotator(t, map[string]string{"a\x1b.c": "\x1b[2Jgone"}, sampled(1, at("/bin/\x1b[A", "", "f\x1b[H", "a\x1b.c", 1, 1)))
	got, err := ask("function=f%1b[H")
	must(t, err)
	var text strings.Builder
	must(t, got.WriteText(&text))
	if strings.Contains(text.String(), "\x1b") || !strings.Contains(text.String(), `\x1b[2Jgone`) {
		t.Errorf("%q", text.String())
	}
}

func TestLongNamesAreBrief(t *testing.T) {
	arguments := strings.Repeat("std::vector<int>, ", 5)
	for name, want := range map[string]string{
		"std::max<int>": "std::max<int>",
		"ns::Table<" + arguments + ">::find<long>": "ns::Table<…>::find<…>",
		"a" + strings.Repeat("é", 200):             "a" + strings.Repeat("é", 79) + "…",
	} {
		if got := brief(name); got != want {
			t.Errorf("got %q, want %q", got, want)
		}
	}
}

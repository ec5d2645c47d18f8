package e2e

import (
	"flag"
	"fmt"
	"go/importer"
	"go/token"
	"go/types"
	"io"
	"os"
	"slices"
	"strings"
	"testing"

	"github.com/fleetprof/fleetprof/internal/testkit/testenv"
)

const (
	// releasedFile lists the names of the first release. It never loses a line.
	releasedFile = "testdata/exports.txt"
	// nextFile lists the names that the next release adds. Until then they may change or go.
	nextFile = "testdata/exports-next.txt"
)

var addExports = flag.Bool("add-exports", false, "rewrite "+nextFile+" with the exported names that no release has")

// exports lists what other programs can use, a line for each name. That includes the
// members of types under internal/ that a public package hands out or gives an alias.
type exports struct {
	lines     []string
	described map[*types.TypeName]bool
}

func (e *exports) add(name string, t types.Type) {
	e.lines = append(e.lines, name+" "+e.spell(t))
}

// spell leaves out the names of parameters, which may change.
func (e *exports) spell(t types.Type) string {
	list := func(tuple *types.Tuple) string {
		var parts []string
		for v := range tuple.Variables() {
			parts = append(parts, e.spell(v.Type()))
		}
		return "(" + strings.Join(parts, ", ") + ")"
	}
	if signature, ok := t.(*types.Signature); ok {
		parameters := list(signature.Params())
		if signature.Variadic() {
			parameters += "..."
		}
		return strings.TrimSuffix("func"+parameters+" "+list(signature.Results()), " ()")
	}
	e.follow(t)
	return types.TypeString(types.Unalias(t), (*types.Package).Name)
}

func (e *exports) follow(t types.Type) {
	switch t := types.Unalias(t).(type) {
	case interface{ Elem() types.Type }:
		e.follow(t.Elem())
	case *types.Named:
		for argument := range t.TypeArgs().Types() {
			e.follow(argument)
		}
		if name := t.Obj(); name.Pkg() != nil && strings.HasPrefix(name.Pkg().Path(), module) && !e.described[name] {
			e.described[name] = true
			e.describe(strings.TrimPrefix(name.Pkg().Path(), module)+"."+name.Name()+".", t)
		}
	}
}

func (e *exports) describe(prefix string, t *types.Named) {
	var receiver types.Type = types.NewPointer(t)
	switch underlying := t.Underlying().(type) {
	case *types.Struct:
		for field := range underlying.Fields() {
			if field.Exported() {
				e.add(prefix+field.Name(), field.Type())
			}
		}
	case *types.Interface:
		receiver = t
	default:
		e.add(prefix+"(type)", underlying)
	}
	for method := range types.NewMethodSet(receiver).Methods() {
		// A promoted method is listed with the type that it comes from.
		if method.Obj().Exported() && len(method.Index()) == 1 {
			e.add(prefix+method.Obj().Name(), method.Type())
		}
	}
}

func currentExports(t *testing.T) []string {
	patterns := []string{"list", "-export", "-deps", "-f", "{{.ImportPath}} {{.Export}}"}
	for _, stage := range stageFolders {
		patterns = append(patterns, "./"+stage+"/...")
	}
	files := map[string]string{}
	for line := range strings.Lines(testenv.Run(t, testenv.Root(), "go", patterns...)) {
		path, file, _ := strings.Cut(strings.TrimSpace(line), " ")
		files[path] = file
	}
	packages := importer.ForCompiler(token.NewFileSet(), "gc", func(path string) (io.ReadCloser, error) { return os.Open(files[path]) })
	e := exports{described: map[*types.TypeName]bool{}}
	for path := range files {
		folder, isOurs := strings.CutPrefix(path, module)
		if !isOurs || slices.Contains(strings.Split(folder, "/"), "internal") {
			continue
		}
		public, err := packages.Import(path)
		if err != nil {
			t.Fatal(err)
		}
		for _, name := range public.Scope().Names() {
			if object := public.Scope().Lookup(name); object.Exported() {
				e.add(folder+"."+name, object.Type())
			}
		}
	}
	return e.lines
}

func readExports(t *testing.T, file string) []string {
	t.Helper()
	text, err := os.ReadFile(file)
	if err != nil {
		t.Fatal(err)
	}
	return strings.FieldsFunc(string(text), func(r rune) bool { return r == '\n' || r == '\r' })
}

// without returns the lines that others lacks, sorted.
func without(lines, others []string) []string {
	return slices.DeleteFunc(slices.Sorted(slices.Values(lines)), func(line string) bool { return slices.Contains(others, line) })
}

func TestExportedNamesStay(t *testing.T) {
	released, current := readExports(t, releasedFile), currentExports(t)
	for _, line := range without(released, current) {
		t.Errorf("programs may rely on %s, which is gone or has changed", line)
	}
	added := without(current, released)
	if *addExports {
		if err := os.WriteFile(nextFile, fmt.Appendln(nil, strings.Join(added, "\n")), 0o666); err != nil {
			t.Fatal(err)
		}
	}
	next := readExports(t, nextFile)
	for _, line := range without(added, next) {
		t.Errorf("%s is new; unexport it, or list it in %s by running this test with -add-exports", line, nextFile)
	}
	for _, line := range without(next, added) {
		t.Errorf("%s lists %s, which is gone, has changed or is released; run this test with -add-exports", nextFile, line)
	}
}

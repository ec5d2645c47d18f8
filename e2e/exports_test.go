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

const exportsFile = "testdata/exports.txt"

var addExports = flag.Bool("add-exports", false, "add new exported names to "+exportsFile)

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

func TestExportedNamesStay(t *testing.T) {
	text, err := os.ReadFile(exportsFile)
	if err != nil {
		t.Fatal(err)
	}
	promised, current := strings.FieldsFunc(string(text), func(r rune) bool { return r == '\n' || r == '\r' }), currentExports(t)
	for _, line := range promised {
		if !slices.Contains(current, line) {
			t.Errorf("programs may rely on %s, which is gone or has changed", line)
		}
	}
	for _, line := range current {
		if !*addExports && !slices.Contains(promised, line) {
			t.Errorf("%s is new; unexport it, or promise to keep it by running this test with -add-exports", line)
		}
	}
	if *addExports {
		all := slices.Compact(slices.Sorted(slices.Values(append(promised, current...))))
		if err := os.WriteFile(exportsFile, fmt.Appendln(nil, strings.Join(all, "\n")), 0o666); err != nil {
			t.Fatal(err)
		}
	}
}

package main

import (
	"encoding/json"
	"errors"
	"fmt"
	gobuild "go/build"
	"io/fs"
	"math/rand/v2"
	"os"
	"path/filepath"
	"slices"
	"strings"
)

// library is a Debian source package. Its driver in the testdata folder takes an input and a number of rounds.
type library struct {
	pkg, driver    string
	prepare        string // a shell command for the unpacked source
	sources        string // patterns
	include, flags string
	train, test    string // inputs
	rounds         string // enough for a few seconds
}

var libraries = map[string]library{
	"bzip2": {
		pkg: "bzip2", driver: "bzip2.c", sources: "blocksort.c bzlib.c *compress.c *table.c huffman.c",
		train: "train.txt", test: "test.txt", rounds: "12",
	},
	"json": {pkg: "nlohmann-json3", driver: "json.cc", include: "single_include", train: "train.json", test: "test.json", rounds: "60"},
	"lz4":  {pkg: "lz4", driver: "lz4.c", sources: "lib/lz4.c lib/lz4hc.c", include: "lib", train: "train.txt", test: "test.txt", rounds: "20"},
	"sqlite": {
		pkg: "sqlite3", driver: "sqlite.c", prepare: "./configure -q && make sqlite3.c", sources: "sqlite3.c",
		flags: "-DSQLITE_THREADSAFE=0 -DSQLITE_OMIT_LOAD_EXTENSION", train: "1", test: "2", rounds: "80",
	},

	// The way that counts are made was not tuned on these. Keep it so.
	"cjson": {pkg: "cjson", driver: "cjson.c", sources: "cJSON.c", train: "train.json", test: "test.json", rounds: "100"},
	"yaml": {
		pkg: "libyaml", driver: "yaml.c", sources: "src/api.c src/emitter.c src/parser.c src/reader.c src/scanner.c src/writer.c", include: "include",
		flags: `-DYAML_VERSION_STRING="" -DYAML_VERSION_MAJOR=0 -DYAML_VERSION_MINOR=0 -DYAML_VERSION_PATCH=0`,
		train: "train.json", test: "test.json", rounds: "50",
	},
	"zlib": {
		pkg: "zlib", driver: "zlib.c", sources: "adler32.c *compr*.c crc32.c deflate.c inffast.c inflate.c *trees.c zutil.c",
		train: "train.txt", test: "test.txt", rounds: "20",
	},
}

// fetchLibrary returns the program that drives a library. It is measured on other input than it was sampled on.
func (b *bench) fetchLibrary(name string, l library) (program, error) {
	source, err := b.fetchSource(l.pkg)
	if err != nil {
		return program{}, err
	}
	if l.prepare != "" {
		if _, err := b.run("sh", "-c", `cd "$0" && `+l.prepare, source); err != nil {
			return program{}, err
		}
	}
	driver, err := filepath.Abs(filepath.Join(*small, l.driver))
	build := append(strings.Fields(l.flags), "-I"+filepath.Join(source, l.include), driver)
	for pattern := range strings.FieldsSeq(l.sources) {
		files, _ := filepath.Glob(filepath.Join(source, pattern))
		build = append(build, files...)
	}
	if build = append(build, "-lm"); filepath.Ext(driver) == ".cc" {
		build = append(build, "-lstdc++")
	}
	p := program{name: name, build: build, train: []string{l.train, l.rounds}, brief: []string{l.train, "1"}, count: []string{l.test, "1"}, time: []string{l.test, "2"}}
	return p, errors.Join(err, b.writeInputs("train", "net", 3_000_000), b.writeInputs("test", "runtime", 1_000_000))
}

// writeInputs makes a text from a folder of Go's source, and JSON from its words.
func (b *bench) writeInputs(name, folder string, size int) error {
	var text []byte
	err := filepath.WalkDir(filepath.Join(gobuild.Default.GOROOT, "src", folder), func(path string, _ fs.DirEntry, err error) error {
		if err != nil || len(text) >= size || filepath.Ext(path) != ".go" {
			return err
		}
		data, err := os.ReadFile(path)
		text = append(text, data...)
		return err
	})
	if err != nil {
		return fmt.Errorf("reading Go's source as input: %w", err)
	}
	text = text[:min(size, len(text))]
	words := slices.DeleteFunc(strings.Fields(string(text)), func(word string) bool {
		return strings.ContainsFunc(word, func(r rune) bool { return r > '~' })
	})
	random := rand.New(rand.NewPCG(uint64(size), 0))
	some := func(most int) []string {
		picked := make([]string, random.IntN(most))
		for i := range picked {
			picked[i] = words[random.IntN(len(words))]
		}
		return picked
	}
	rows := make([]map[string]any, size/400)
	for i := range rows {
		rows[i] = map[string]any{
			"id": i, "price": 99 * random.Float64(), "open": random.IntN(2) == 0, "note": strings.Join(some(12), " "),
			"tags": some(5), "place": map[string]any{"x": random.IntN(9999), "y": nil},
		}
	}
	encoded, err := json.MarshalIndent(rows, "", " ")
	stem := filepath.Join(b.dir, name)
	return errors.Join(err, os.WriteFile(stem+".txt", text, 0o600), os.WriteFile(stem+".json", encoded, 0o600))
}

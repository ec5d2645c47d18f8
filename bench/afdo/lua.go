package main

import (
	_ "embed"
	"errors"
	"os"
	"path/filepath"
	"regexp"
	"slices"
)

//go:embed workload.lua
var workload []byte

// lua fetches Debian's source package of Lua 5.4. It is measured on other data than it was sampled on.
func (b *bench) lua() (program, error) {
	pattern := filepath.Join(b.dir, "lua-5.4*", "src", "*.c")
	sources, _ := filepath.Glob(pattern)
	if len(sources) == 0 {
		if err := errors.Join(b.fetchSource("lua5.4"), os.WriteFile(filepath.Join(b.dir, "workload.lua"), workload, 0o600)); err != nil {
			return program{}, err
		}
		sources, _ = filepath.Glob(pattern)
	}
	sources = slices.DeleteFunc(sources, func(path string) bool { return filepath.Base(path) == "luac.c" })
	return program{
		name: "lua",
		// A fixed seed for its hash tables makes instruction counts repeat.
		build: append(sources, "-DLUA_USE_POSIX", "-Dluai_makeseed(L)=1", "-lm"),
		train: []string{"workload.lua", "1000", "1"},
		count: []string{"workload.lua", "10", "2"},
		time:  []string{"workload.lua", "20", "2"},
	}, nil
}

// fetchSource unpacks a source package from the mirror that this system uses, and leaves apt's own state alone.
func (b *bench) fetchSource(name string) error {
	binary, err := os.ReadFile("/etc/apt/sources.list.d/debian.sources")
	if err != nil {
		return err
	}
	apt := filepath.Join(b.dir, "apt")
	sources := regexp.MustCompile(`(?m)^Types:.*$`).ReplaceAll(binary, []byte("Types: deb-src"))
	if err := errors.Join(os.MkdirAll(filepath.Join(apt, "lists", "partial"), 0o755), os.WriteFile(filepath.Join(apt, "debian.sources"), sources, 0o600)); err != nil {
		return err
	}
	aptGet := []string{"apt-get", "-o", "Dir::Etc::SourceList=/dev/null", "-o", "Dir::Etc::SourceParts=" + apt, "-o", "Dir::State::Lists=" + apt + "/lists", "-o", "Dir::Cache=" + apt}
	if err := b.runAll(slices.Concat(aptGet, []string{"update"}), slices.Concat(aptGet, []string{"source", "--download-only", name})); err != nil {
		return err
	}
	archives, _ := filepath.Glob(filepath.Join(b.dir, name+"_*.orig.tar.*z"))
	return b.runAll(append([]string{"tar", "-xf"}, archives...))
}

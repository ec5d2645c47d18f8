package main

import (
	_ "embed"
	"errors"
	"os"
	"path/filepath"
	"slices"
)

//go:embed workload.lua
var workload []byte

// lua fetches Debian's source package of Lua 5.4. It is measured on other data than it was sampled on.
func (b *bench) lua() (program, error) {
	source, err := b.fetchSource("lua5.4")
	if err := errors.Join(err, os.WriteFile(filepath.Join(b.dir, "workload.lua"), workload, 0o600)); err != nil {
		return program{}, err
	}
	sources, _ := filepath.Glob(filepath.Join(source, "src", "*.c"))
	sources = slices.DeleteFunc(sources, func(path string) bool { return filepath.Base(path) == "luac.c" })
	return program{
		name: "lua",
		// A fixed seed for its hash tables makes instruction counts repeat.
		build: append(sources, "-DLUA_USE_POSIX", "-Dluai_makeseed(L)=1", "-lm"),
		train: []string{"workload.lua", "1000", "1"},
		brief: []string{"workload.lua", "10", "1"},
		count: []string{"workload.lua", "10", "2"},
		time:  []string{"workload.lua", "20", "2"},
	}, nil
}

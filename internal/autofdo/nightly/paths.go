package nightly

import (
	"cmp"
	"crypto/sha256"
	"fmt"
	"slices"
	"strings"

	"github.com/fleetprof/fleetprof/internal/autofdo/derive"
	"github.com/fleetprof/fleetprof/internal/store"
)

// assignPaths returns each program's ARCH/BINARY. A program keeps the path under which it has been published.
// When different programs share a file name, the first gets the plain name, and each
// later one a suffix made from the build ID with which it first appeared.
func assignPaths(programs []*derive.Program, published []*Manifest) []string {
	type claim struct {
		program int
		path    string
		score   float64
	}
	var claims []claim
	reserved := map[string]bool{}
	for _, manifest := range published {
		path := strings.TrimPrefix(manifest.stem, Latest)
		reserved[path] = true
		for i, program := range programs {
			if score := matchScore(program, manifest); score >= derive.SameProgram {
				claims = append(claims, claim{i, path, score})
			}
		}
	}
	slices.SortStableFunc(claims, func(a, b claim) int { return cmp.Compare(b.score, a.score) })

	paths := make([]string, len(programs))
	taken := map[string]bool{}
	for _, c := range claims {
		if paths[c.program] == "" && !taken[c.path] {
			paths[c.program], taken[c.path] = c.path, true
		}
	}
	for i, program := range programs {
		if paths[i] != "" {
			continue
		}
		path := cmp.Or(program.Arch, "unknown") + "/" + store.EscapeName(program.Name)
		if reserved[path] {
			sum := sha256.Sum256([]byte(program.Builds[0].BuildID))
			path = fmt.Sprintf("%s~%x", path, sum[:4])
		}
		paths[i], reserved[path] = path, true
	}
	return paths
}

// namesakesOf returns a test for the published paths that some programs may hold or compete for.
func namesakesOf(programs []*derive.Program) func(stem string) bool {
	names := map[string]bool{}
	for _, program := range programs {
		names[store.EscapeName(program.Name)] = true
	}
	return func(stem string) bool {
		name := stem[strings.LastIndexByte(stem, '/')+1:]
		suffix := strings.LastIndexByte(name, '~')
		return names[name] || suffix >= 0 && names[name[:suffix]]
	}
}

// matchScore says how surely a manifest is about a program. A shared build ID scores 1 or more,
// and so is never beaten by similar functions alone.
func matchScore(program *derive.Program, manifest *Manifest) float64 {
	if asInJSON(program.Name) != manifest.Binary || program.Arch != manifest.Arch {
		return 0
	}
	for _, known := range manifest.Builds {
		if known != nil && known.LeftOut == "" && slices.ContainsFunc(program.Builds, func(b *derive.Build) bool { return b.BuildID == known.BuildID }) {
			return 1 + program.Similarity(manifest.Fingerprint, manifest.Compiler)
		}
	}
	if len(program.Fingerprint) == 0 || len(manifest.Fingerprint) == 0 {
		return derive.SameProgram
	}
	return program.Similarity(manifest.Fingerprint, manifest.Compiler)
}

package symbolize

import (
	"path/filepath"
	"slices"
	"strings"

	"github.com/fleetprof/fleetprof/internal/elfimage"
	"github.com/fleetprof/fleetprof/schemas/batch"
)

// cleanMappedPath removes what the kernel appends to the path of an unlinked file.
func cleanMappedPath(path string) string { return strings.TrimSuffix(path, " (deleted)") }

// Identify finds the binary that a capture without build IDs most likely means: the mapped path
// below one of the paths, or else a file of that name, or else the mapped path on this host.
// It returns "" if there is none, or if different programs have that name and none fits better.
// how is a few words on the match, for people.
func (s *Symbolizer) Identify(mappedPath string, arch batch.Arch) (buildID, how string) {
	for _, guess := range s.guesses(mappedPath) {
		var ids []string
		for _, path := range guess.paths {
			if id := idFor(path, arch); id != "" && !slices.Contains(ids, id) {
				ids = append(ids, id)
			}
		}
		if len(ids) == 1 {
			return ids[0], guess.how
		} else if len(ids) > 1 {
			break
		}
	}
	return "", ""
}

// IdentifyInArchive is [Symbolizer.Identify] for a library that was mapped straight out of an APK.
// It returns the library that holds an offset of the archive, as ARCHIVE!/MEMBER, and where it starts.
func (s *Symbolizer) IdentifyInArchive(mappedPath string, offset uint64, arch batch.Arch) (buildID, path string, start uint64) {
	if !elfimage.IsArchive(cleanMappedPath(mappedPath)) {
		return "", "", 0
	}
	for _, guess := range s.guesses(mappedPath) {
		for _, archive := range guess.paths {
			members, _ := elfimage.Members(archive)
			for _, member := range members {
				if offset-member.Offset >= member.Size {
					continue
				}
				if id := idFor(member.Path, arch); id != "" {
					return id, cleanMappedPath(mappedPath) + strings.TrimPrefix(member.Path, archive), member.Offset
				}
			}
		}
	}
	return "", "", 0
}

// guess is a set of files that fit a mapped path equally well.
type guess struct {
	paths []string
	how   string
}

// guesses returns the files that a mapped path may mean, the likeliest first.
func (s *Symbolizer) guesses(mappedPath string) []guess {
	mappedPath = cleanMappedPath(mappedPath)
	if mappedPath == "" || mappedPath[0] == '[' {
		return nil
	}
	var guesses []guess
	for _, root := range s.options.Paths {
		guesses = append(guesses, guess{[]string{filepath.Join(root, filepath.Join("/", mappedPath))}, "by path"})
	}
	// Among files of one name, those whose folders also agree come first.
	namesakes := slices.Clone(s.catalog.listing().byName[filepath.Base(mappedPath)])
	agreement := func(path string) int { return commonTail(path, mappedPath) }
	slices.SortStableFunc(namesakes, func(a, b string) int { return agreement(b) - agreement(a) })
	for i, path := range namesakes {
		if i == 0 || agreement(path) != agreement(namesakes[i-1]) {
			guesses = append(guesses, guess{how: "by file name"})
		}
		last := &guesses[len(guesses)-1]
		last.paths = append(last.paths, path)
	}
	if s.options.Local && filepath.IsAbs(mappedPath) {
		guesses = append(guesses, guess{[]string{mappedPath}, "by path on this host"})
	}
	return guesses
}

// commonTail counts the last elements that two paths share.
func commonTail(a, b string) int {
	x, y := strings.Split(a, "/"), strings.Split(b, "/")
	n := 0
	for n < min(len(x), len(y)) && x[len(x)-1-n] == y[len(y)-1-n] {
		n++
	}
	return n
}

// idFor returns the ID of a file, if a process of an architecture could have mapped it.
func idFor(path string, arch batch.Arch) (id string) {
	_ = withImage(path, func(image *elfimage.Image) error {
		if arch == batch.Arch_ARCH_UNKNOWN || image.Arch() == arch {
			id = ownID(image)
		}
		return nil
	})
	return id
}

package ingest

import (
	"bytes"
	"debug/elf"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"

	"github.com/fleetprof/fleetprof/ingest/internal/perfdata"
	"github.com/fleetprof/fleetprof/internal/elfimage"
	"github.com/fleetprof/fleetprof/internal/format/convert"
	"github.com/fleetprof/fleetprof/internal/format/unpack"
)

// Expand turns the inputs of a command into the captures to read, and the ELF files that lie beside them.
//
// A folder is searched at any depth. Its files are told by their content, and
// those of other kinds are passed over.
// So are a store, and folded text beside a perf.data, since both are outputs.
// The folder that perf record --threads writes is one capture. Any other input,
// "-" included, is a capture as it stands: if it is missing or bad, [ReadFile] says so.
// It is an error if no capture is found at all.
func Expand(inputs []string) (captures, symbolFiles []string, err error) {
	seen := map[string]bool{}
	for _, input := range inputs {
		found := []string{input}
		if info, err := os.Stat(input); input != "-" && err == nil && info.IsDir() {
			var binaries []string
			if found, binaries, err = search(input); err != nil {
				return nil, nil, err
			}
			symbolFiles = append(symbolFiles, binaries...)
		}
		for _, path := range found {
			if key := filepath.Clean(path); !seen[key] {
				captures, seen[key] = append(captures, path), true
			}
		}
	}
	if len(captures) == 0 && len(inputs) > 0 {
		return nil, nil, fmt.Errorf("%s: no capture or profile is in this folder; record one with perf record -e cpu-clock -g", inputs[0])
	}
	return captures, symbolFiles, nil
}

// searchResult is what the search of a folder has found.
type searchResult struct {
	captures, binaries []string
	// folded holds the captures that are folded text, and recorded the folders that hold a perf.data.
	folded, recorded map[string]bool
}

func search(folder string) (captures, binaries []string, err error) {
	f := searchResult{folded: map[string]bool{}, recorded: map[string]bool{}}
	// The separator makes the walk follow a folder that is given as a link.
	err = filepath.WalkDir(folder+string(filepath.Separator), func(path string, entry fs.DirEntry, err error) error {
		switch path = filepath.Clean(path); {
		case err != nil:
			return err
		case !entry.IsDir():
			f.examine(path)
		case threadParts(path) != nil:
			f.captures = append(f.captures, path)
			return fs.SkipDir
		case entry.Name() == ".git", isStore(path):
			return fs.SkipDir
		}
		return nil
	})
	// Folded text beside a perf.data was made from it, and would count its samples twice.
	return slices.DeleteFunc(f.captures, func(path string) bool { return f.folded[path] && f.recorded[filepath.Dir(path)] }), f.binaries, err
}

// isStore knows fleetprof's own output, whose profiles are no input.
func isStore(folder string) bool {
	_, err := os.Stat(filepath.Join(folder, "_commits"))
	return err == nil
}

func (f *searchResult) examine(path string) {
	if info, err := os.Stat(path); err != nil || !info.Mode().IsRegular() {
		return
	}
	head, compressed, _ := peekFile(path)
	switch format := convert.Sniff(head, len(head) < unpack.PeekBytes); {
	case bytes.HasPrefix(head, []byte(elf.ELFMAG)), elfimage.IsArchive(path):
		if !compressed {
			f.binaries = append(f.binaries, path)
		}
	case bytes.HasPrefix(head, []byte(perfdata.Magic)):
		f.captures, f.recorded[filepath.Dir(path)] = append(f.captures, path), true
	case format == convert.FormatFolded: // Much other text has lines that end in a number.
		if convert.SurelyFolded(head) || hasEnding(path, ".folded", ".collapsed") {
			f.captures, f.folded[path] = append(f.captures, path), true
		}
	case format != "", hasEnding(path, "perf.data", ".pprof", ".pb.gz", ".jfr"): // A damaged one must give an error, not be skipped.
		f.captures = append(f.captures, path)
	}
}

// hasEnding reports whether a file's name has one of the endings, before that of a compressor.
func hasEnding(path string, endings ...string) bool {
	name := strings.ToLower(path)
	return slices.ContainsFunc(endings, func(ending string) bool {
		_, rest, found := strings.Cut(filepath.Base(name), ending)
		return found && slices.Contains([]string{"", ".gz", ".zst", ".xz", ".bz2"}, rest)
	})
}

// peekFile returns the first bytes of a file after decompression.
func peekFile(path string) (head []byte, compressed bool, err error) {
	file, err := os.Open(path)
	if err != nil {
		return nil, false, err
	}
	defer file.Close()
	in, err := unpack.Open(file)
	if err != nil {
		return nil, false, err
	}
	defer in.Close()
	head, _ = in.Peek(unpack.PeekBytes)
	return slices.Clone(head), in.Compressed(), nil
}

// threadParts returns the files of a folder that perf record --threads wrote, or nil for any other path.
func threadParts(folder string) []string {
	parts := []string{filepath.Join(folder, "data")}
	for i := 0; ; i++ {
		path := parts[0] + "." + strconv.Itoa(i)
		if info, err := os.Stat(path); err != nil || !info.Mode().IsRegular() {
			break
		}
		parts = append(parts, path)
	}
	if len(parts) == 1 {
		return nil
	}
	if head, compressed, _ := peekFile(parts[0]); compressed || !bytes.HasPrefix(head, []byte(perfdata.Magic)) {
		return nil
	}
	return parts
}

package ingest

import (
	"bytes"
	"debug/elf"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strconv"

	"github.com/fleetprof/fleetprof/ingest/internal/perfdata"
)

// Expand turns the inputs of a command into the captures to read, and the ELF files that lie beside them.
//
// A folder is searched at any depth. Its files are told by their content, and
// those of other kinds are passed over; a folder with no capture is an error.
// The folder that perf record --threads writes is one capture. Any other input,
// "-" included, is a capture as it stands: if it is missing or bad, [ReadFile] says so.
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
		return nil, nil, fmt.Errorf("%s: no capture or profile is in this folder; record one with perf record -g", inputs[0])
	}
	return captures, symbolFiles, nil
}

func search(folder string) (captures, binaries []string, err error) {
	// The separator makes the walk follow a folder that is given as a link.
	err = filepath.WalkDir(folder+string(filepath.Separator), func(path string, entry fs.DirEntry, err error) error {
		if err != nil {
			return err
		}
		path = filepath.Clean(path)
		if entry.IsDir() {
			if threadParts(path) != nil {
				captures = append(captures, path)
				return fs.SkipDir
			}
			return nil
		}
		if info, err := os.Stat(path); err != nil || !info.Mode().IsRegular() {
			return nil
		}
		switch head, compressed, err := peekFile(path); {
		case bytes.HasPrefix(head, []byte(elf.ELFMAG)):
			if !compressed {
				binaries = append(binaries, path)
			}
		case looksLikeInput(path, head), errors.Is(err, fs.ErrPermission):
			captures = append(captures, path)
		}
		return nil
	})
	return captures, binaries, err
}

// peekFile returns the first bytes of a file after decompression.
func peekFile(path string) (head []byte, compressed bool, err error) {
	file, err := os.Open(path)
	if err != nil {
		return nil, false, err
	}
	defer file.Close()
	in, err := decompress(file)
	if err != nil {
		return nil, false, err
	}
	defer in.close()
	head, _ = in.Peek(peekBytes)
	return slices.Clone(head), len(in.layers) > 0, nil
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

package procfs

import (
	"bufio"
	"bytes"
	"errors"
	"io"
	"os"
	"slices"
	"strings"
)

// maxVariableBytes bounds a variable with its name. A longer one is passed over.
const maxVariableBytes = 16 << 10

// Environment returns those of the named variables that a process started with. No other is kept.
// It returns nil for an empty environment, which a process also has during its exec and after its exit.
func Environment(pid uint32, names []string) (map[string]string, error) {
	file, err := os.Open(Folder(pid) + "environ")
	if err != nil {
		return nil, err
	}
	defer file.Close()
	return parseEnvironment(file, names)
}

func parseEnvironment(r io.Reader, names []string) (found map[string]string, err error) {
	in := bufio.NewReaderSize(r, maxVariableBytes)
	for continued := false; ; {
		entry, err := in.ReadSlice(0)
		tooLong := errors.Is(err, bufio.ErrBufferFull)
		if errors.Is(err, io.EOF) {
			return found, nil
		} else if err != nil && !tooLong {
			return nil, err
		}
		if found == nil {
			found = map[string]string{}
		}
		if name, value, ok := bytes.Cut(entry[:len(entry)-1], []byte("=")); ok && !tooLong && !continued {
			i := slices.IndexFunc(names, func(wanted string) bool { return wanted == string(name) })
			if _, repeated := found[string(name)]; i >= 0 && !repeated { // getenv takes the first.
				found[names[i]] = string(value)
			}
		}
		continued = tooLong
	}
}

// Executable returns the path of the program that a process runs, or "".
func Executable(pid uint32) string {
	path, _ := os.Readlink(Folder(pid) + "exe")
	return strings.TrimSuffix(path, " (deleted)")
}

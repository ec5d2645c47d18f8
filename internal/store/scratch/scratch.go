// Package scratch owns temporary files that have no name, so that not even a crash leaves them behind.
package scratch

import (
	"errors"
	"fmt"
	"os"
)

// Create returns an empty file in TMPDIR, whose room is freed when it is closed.
func Create() (*os.File, error) {
	file, err := os.CreateTemp("", "fleetprof-scratch-")
	if err != nil {
		return nil, err
	}
	if err := os.Remove(file.Name()); err != nil {
		return nil, errors.Join(err, file.Close())
	}
	return file, nil
}

// Path returns a path by which this process can open the file again, until it is closed.
func Path(file *os.File) string { return fmt.Sprintf("/dev/fd/%d", file.Fd()) }

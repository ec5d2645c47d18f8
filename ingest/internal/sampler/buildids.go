package sampler

import (
	"cmp"
	"io"
	"os"
	"sync"
	"syscall"

	"github.com/fleetprof/fleetprof/ingest/internal/transient"
	"github.com/fleetprof/fleetprof/internal/elfimage/buildid"
)

// buildIDs remembers the IDs of large files, since one without a note is hashed whole,
// and a runtime's is opened for each of its processes. It is safe for concurrent use.
type buildIDs struct {
	mutex sync.Mutex
	known map[fileVersion]string
}

type fileVersion struct {
	fileKey
	size    int64
	changed syscall.Timespec
}

// of returns "" for all but an ELF file. An error is transient.
func (ids *buildIDs) of(file *os.File) (string, error) {
	const largeBytes, maxLarge = 1 << 20, 256
	var stat syscall.Stat_t
	if syscall.Fstat(int(file.Fd()), &stat) != nil || stat.Size < largeBytes {
		return wholeBuildID(file)
	}
	version := fileVersion{fileKey{stat.Dev, stat.Ino}, stat.Size, stat.Ctim}
	ids.mutex.Lock()
	id, known := ids.known[version]
	ids.mutex.Unlock()
	if known {
		return id, nil
	}
	id, err := wholeBuildID(file)
	if err != nil {
		return "", err
	}
	ids.mutex.Lock()
	defer ids.mutex.Unlock()
	if ids.known == nil || len(ids.known) >= maxLarge {
		ids.known = map[fileVersion]string{}
	}
	ids.known[version] = id
	return id, nil
}

// wholeBuildID gives no ID if a read failed, since a note that could not be read would look like an absent one.
func wholeBuildID(file io.ReaderAt) (string, error) {
	watched := &watchedReader{ReaderAt: file}
	if id := buildid.Of(watched); watched.transientErr == nil {
		return id, nil
	}
	return "", watched.transientErr
}

// watchedReader remembers the first transient error.
type watchedReader struct {
	io.ReaderAt
	transientErr error
}

func (w *watchedReader) ReadAt(data []byte, offset int64) (int, error) {
	n, err := w.ReaderAt.ReadAt(data, offset)
	w.transientErr = cmp.Or(w.transientErr, transient.Only(err))
	return n, err
}

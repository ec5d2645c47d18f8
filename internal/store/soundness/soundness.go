// Package soundness owns the check of a stored symbol file against the hash in its key.
//
// A file that fails gets a mark beside it, and counts as absent from then on. The file stays, since
// it may be the only copy. A mark holds the file's key and is named for one write of it, so a mark
// that comes late cannot hide the sound file that took its place.
package soundness

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"path"
	"strings"
	"syscall"
	"time"

	"github.com/zeebo/xxh3"

	"github.com/fleetprof/fleetprof/internal/store"
	"github.com/fleetprof/fleetprof/internal/store/incident"
)

// Incident is open for as long as a file is marked.
const Incident incident.Kind = "damaged-symbol-file"

const (
	markPrefix = "damaged1_"
	cause      = "its bytes are not those that were stored"
	remedy     = "add the file again with fleetprof symbols add, or wait for a host that has it to upload it"
)

// ErrDamaged means that a file lacks the hash in its key.
var ErrDamaged = errors.New("is damaged")

// File is a symbol file as a listing of the store gave it.
type File struct {
	Key, Hash string
	Size      int64
	Modified  time.Time
}

// Revision identifies one write of a key, so that a file differs from the one that it replaced.
func (f File) Revision() string { return fmt.Sprint(f.Key, " ", f.Size, " ", f.Modified.UnixNano()) }

// Mark returns the key of the mark that the file gets if it is damaged.
func (f File) Mark() string {
	return path.Join(path.Dir(f.Key), fmt.Sprintf("%s%x", markPrefix, xxh3.HashString128(f.Revision()).Bytes()))
}

// IsMark reports whether a key of the symbol store is that of a mark.
func IsMark(key string) bool { return strings.HasPrefix(path.Base(key), markPrefix) }

// Unmark deletes a mark, and ends the incident of the file at key.
func Unmark(ctx context.Context, bucket store.Bucket, mark, key string) error {
	return cmp.Or(incident.Clear(ctx, bucket, Incident, key), bucket.Delete(ctx, mark))
}

// Report opens the incident of a damaged file, and returns the error that tells of it.
func (f File) Report(ctx context.Context, bucket store.Bucket) error {
	_ = incident.Report(ctx, bucket, incident.Incident{Kind: Incident, Subject: f.Key, Cause: cause, Remedy: remedy})
	return fmt.Errorf("%s %w: %s; %s", bucket.Location(f.Key), ErrDamaged, cause, remedy)
}

// Copy reads the file through, and marks it if it is damaged.
func (f File) Copy(ctx context.Context, bucket store.Bucket, to io.Writer) error {
	object, err := bucket.Open(ctx, f.Key)
	if err != nil {
		return err
	}
	defer object.Close()
	bufferBytes := int64(256 << 10)
	if !bucket.Local() { // Each read is a request.
		bufferBytes = 16 << 20
	}
	hash := xxh3.New()
	_, err = io.CopyBuffer(io.MultiWriter(hash, to), io.NewSectionReader(object, 0, object.Size()), make([]byte, min(object.Size()+1, bufferBytes)))
	badSector := bucket.Local() && errors.Is(err, syscall.EIO)
	if badSector || err == nil && fmt.Sprintf("%x", hash.Sum128().Bytes()) != f.Hash {
		// This may fail, as in a store that is read-only. The next reader then finds the damage again.
		_ = store.Put(ctx, bucket, f.Mark(), []byte(f.Key))
		return f.Report(ctx, bucket)
	}
	return err
}

package store

import (
	"context"
	"errors"
	"fmt"
	"io"
	"io/fs"

	"github.com/zeebo/xxh3"
)

// Version stands for the content of an object. The empty one means "absent".
type Version string

// UnknownVersion is that of an object whose content could not be told. It matches nothing.
const UnknownVersion Version = "unknown"

// ErrChanged means that an object was written, created or deleted since its version was taken.
var ErrChanged = errors.New("changed by another writer")

// Conditional is a [Bucket] that compares and acts in one step, between processes too.
// A wrapper of a bucket forwards its methods to [Replace] and [DeleteIfUnchanged].
type Conditional interface {
	Replace(ctx context.Context, key string, unchanged Version, fill func(io.Writer) error) error
	DeleteIfUnchanged(ctx context.Context, key string, unchanged Version) error
}

// Versioned is an [Object] that knows its version. A wrapper of an object forwards the method to [VersionOf].
type Versioned interface {
	Version() Version
}

// VersionOf returns the version of an object that is still open.
// In a folder it hashes the whole file, because inode numbers are reused and file times
// can be coarse: take it only of an object that is about to be replaced or deleted.
func VersionOf(object Object) Version {
	if versioned, ok := object.(Versioned); ok {
		return versioned.Version()
	}
	hash := xxh3.New()
	if _, err := io.Copy(hash, io.NewSectionReader(object, 0, object.Size())); err != nil {
		return UnknownVersion
	}
	return Version(fmt.Sprintf("%x", hash.Sum128().Bytes()))
}

// Replace is [Bucket.Write] on the condition that the object still has a version. Otherwise the error
// matches [ErrChanged], so a deleted object is never brought back. On S3 a write whose answer was lost,
// and which another writer has replaced since, gives ErrChanged too: read again before trying again.
//
// A bucket that is not [Conditional] is compared once fill has returned, which leaves a moment for a race.
func Replace(ctx context.Context, bucket Bucket, key string, unchanged Version, fill func(io.Writer) error) error {
	if conditional, ok := bucket.(Conditional); ok {
		return conditional.Replace(ctx, key, unchanged, fill)
	}
	return bucket.Write(ctx, key, ThenCompare(ctx, bucket, key, unchanged, fill))
}

// DeleteIfUnchanged is [Bucket.Delete] on the condition that the object still has a version.
// Otherwise the error matches [ErrChanged]. An absent object is no error.
func DeleteIfUnchanged(ctx context.Context, bucket Bucket, key string, unchanged Version) error {
	if conditional, ok := bucket.(Conditional); ok {
		return conditional.DeleteIfUnchanged(ctx, key, unchanged)
	}
	switch current, err := CurrentVersion(ctx, bucket, key); {
	case err != nil || current == "":
		return err
	case !current.Matches(unchanged):
		return Changed(bucket, key)
	}
	return bucket.Delete(ctx, key)
}

// Matches reports whether two versions are known to stand for the same content.
func (v Version) Matches(other Version) bool { return v == other && v != UnknownVersion }

// CurrentVersion returns the version that an object has now, which is empty if it is absent.
func CurrentVersion(ctx context.Context, bucket Bucket, key string) (Version, error) {
	object, err := bucket.Open(ctx, key)
	if errors.Is(err, fs.ErrNotExist) {
		return "", nil
	} else if err != nil {
		return "", err
	}
	defer object.Close()
	return VersionOf(object), nil
}

// ThenCompare makes fill fail if the object has changed by the time it ends.
func ThenCompare(ctx context.Context, bucket Bucket, key string, unchanged Version, fill func(io.Writer) error) func(io.Writer) error {
	return func(w io.Writer) error {
		if err := fill(w); err != nil {
			return err
		}
		current, err := CurrentVersion(ctx, bucket, key)
		if err == nil && !current.Matches(unchanged) {
			return Changed(bucket, key)
		}
		return err
	}
}

// Changed returns an [ErrChanged] that names the object.
func Changed(bucket Bucket, key string) error {
	return fmt.Errorf("%s: %w", bucket.Location(key), ErrChanged)
}

// Package store owns access to the place where fleetprof keeps its data:
// a local folder or an S3 bucket, seen as whole objects under slash-separated keys.
//
// It holds the interface and the folder. Package s3store holds the S3 bucket, and package storeurl opens either.
package store

import (
	"bytes"
	"context"
	"io"
	"iter"
	"slices"
	"strings"
	"time"
)

// Bucket is a store's objects. It is safe for concurrent use, by several processes too.
// An error for an absent object matches [io/fs.ErrNotExist]; any other may be transient, and never means "absent".
type Bucket interface {
	// Open returns an object for random access.
	Open(ctx context.Context, key string) (Object, error)
	// Stat describes an object.
	Stat(ctx context.Context, key string) (Info, error)
	// Write stores what fill writes. The object appears whole and durable, or
	// not at all, and replaces any earlier one of its key.
	Write(ctx context.Context, key string, fill func(io.Writer) error) error
	// Create stores a small object only if its key is free. Otherwise the error matches [io/fs.ErrExist].
	Create(ctx context.Context, key string, data []byte) error
	// Move gives an object another key, durably. It fails if the source is absent.
	Move(ctx context.Context, from, to string) error
	// Delete removes an object. An absent one is no error.
	Delete(ctx context.Context, key string) error
	// List yields the objects at any depth below a folder, such as "samples/".
	List(ctx context.Context, folder string) iter.Seq2[Info, error]
	// Folders returns the names of the folders directly below a folder, sorted.
	Folders(ctx context.Context, folder string) ([]string, error)
	// Location returns a key as users would write it: a path or an s3:// URL.
	Location(key string) string
	// Local reports whether locations are paths on this machine.
	Local() bool
}

// Object is an open object. It keeps its content if the key is written again meanwhile, or fails.
type Object interface {
	io.ReaderAt
	io.Closer
	Size() int64
}

// Info describes an object.
type Info struct {
	Key      string
	Size     int64
	Modified time.Time
	// Tag differs whenever the content does: it is the ETag on S3, and in a folder made of the file's inode, size and time.
	// It is empty if unknown.
	Tag string
}

// Read returns the content of a small object.
func Read(ctx context.Context, bucket Bucket, key string) ([]byte, error) {
	object, err := bucket.Open(ctx, key)
	if err != nil {
		return nil, err
	}
	defer object.Close()
	data := make([]byte, object.Size())
	_, err = io.ReadFull(io.NewSectionReader(object, 0, object.Size()), data)
	return data, err
}

// Put stores data as one object.
func Put(ctx context.Context, bucket Bucket, key string, data []byte) error {
	return bucket.Write(ctx, key, Writing(data))
}

// Writing returns a fill function for [Bucket.Write] that writes data.
func Writing(data []byte) func(io.Writer) error {
	return func(w io.Writer) error {
		_, err := bytes.NewReader(data).WriteTo(w)
		return err
	}
}

// All returns the objects at any depth below a folder.
func All(ctx context.Context, bucket Bucket, folder string) (objects []Info, err error) {
	for object, err := range bucket.List(ctx, folder) {
		if err != nil {
			return nil, err
		}
		objects = append(objects, object)
	}
	return objects, nil
}

// Direct returns the objects directly below a folder, sorted. In a local folder it gives only their keys, which is much quicker than [All].
func Direct(ctx context.Context, bucket Bucket, folder string) (objects []Info, _ error) {
	if local, ok := bucket.(Folder); ok {
		names, err := local.names(folder)
		objects = make([]Info, len(names))
		for i, name := range names {
			objects[i].Key = folder + name
		}
		return objects, err
	}
	objects, err := All(ctx, bucket, folder)
	objects = slices.DeleteFunc(objects, func(object Info) bool { return strings.Contains(strings.TrimPrefix(object.Key, folder), "/") })
	slices.SortFunc(objects, func(a, b Info) int { return strings.Compare(a.Key, b.Key) })
	return objects, err
}

// Package s3store owns a [store.Bucket] on S3. It is apart from package store because it needs the AWS SDK.
package s3store

import (
	"context"
	"errors"
	"io"
	"io/fs"
	"iter"
	"net/http"
	"slices"
	"strings"
	"time"

	"github.com/aws/aws-sdk-go-v2/aws"
	"github.com/aws/aws-sdk-go-v2/service/s3"
	"github.com/aws/aws-sdk-go-v2/service/s3/types"
	"github.com/aws/smithy-go"
	smithyhttp "github.com/aws/smithy-go/transport/http"
	"gocloud.dev/blob"
	"gocloud.dev/gcerrors"

	"github.com/fleetprof/fleetprof/internal/store"
)

// A server that accepts a request and then falls silent must not hold a worker for ever.
const (
	requestTimeout  = time.Minute
	transferTimeout = 30 * time.Minute
)

// bucket is a store below a prefix of an S3 bucket.
type bucket struct {
	blobs  *blob.Bucket
	client *s3.Client
	root   string // s3://BUCKET/PREFIX/
}

func (b *bucket) Location(key string) string { return b.root + key }

func (*bucket) Local() bool { return false }

// explain names the object in an error, and keeps a missing object apart from a missing bucket.
func (b *bucket) explain(operation, key string, err error) error {
	if err == nil {
		return nil
	}
	if refusal, ok := errors.AsType[smithy.APIError](err); ok && refusal.ErrorCode() == "NoSuchBucket" {
		err = errors.New("the bucket does not exist; create it first")
	} else if gcerrors.Code(err) == gcerrors.NotFound {
		err = fs.ErrNotExist
	}
	return &fs.PathError{Op: operation, Path: b.Location(key), Err: err}
}

func (b *bucket) attributes(ctx context.Context, key string) (*blob.Attributes, error) {
	ctx, cancel := context.WithTimeout(ctx, requestTimeout)
	defer cancel()
	attributes, err := b.blobs.Attributes(ctx, key)
	return attributes, b.explain("stat", key, err)
}

func (b *bucket) Stat(ctx context.Context, key string) (store.Info, error) {
	attributes, err := b.attributes(ctx, key)
	if err != nil {
		return store.Info{}, err
	}
	return store.Info{Key: key, Size: attributes.Size, Modified: attributes.ModTime, Tag: attributes.ETag}, nil
}

func (b *bucket) Open(ctx context.Context, key string) (store.Object, error) {
	attributes, err := b.attributes(ctx, key)
	if err != nil {
		return nil, err
	}
	return b.OpenListed(ctx, store.Info{Key: key, Size: attributes.Size, Tag: attributes.ETag}), nil
}

func (b *bucket) OpenListed(ctx context.Context, listed store.Info) store.Object {
	return &object{size: listed.Size, tag: listed.Tag, fetch: func(into []byte, offset int64) error {
		err := b.readRange(ctx, listed.Key, listed.Tag, into, offset)
		// Some servers look at the range first, which may lie beyond the end of a newer object.
		if hasStatus(err, http.StatusPreconditionFailed) || hasStatus(err, http.StatusRequestedRangeNotSatisfiable) {
			return store.Changed(b, listed.Key)
		}
		return b.explain("read", listed.Key, err)
	}}
}

func hasStatus(err error, status int) bool {
	answer, ok := errors.AsType[*smithyhttp.ResponseError](err)
	return ok && answer.HTTPStatusCode() == status
}

func (b *bucket) ReadIfChanged(ctx context.Context, key, knownTag string, maxBytes int64) (data []byte, tag string, err error) {
	ctx, cancel := context.WithTimeout(ctx, requestTimeout)
	defer cancel()
	reader, err := b.blobs.NewReader(ctx, key, &blob.ReaderOptions{
		BeforeRead: func(as func(any) bool) error {
			if request := new(*s3.GetObjectInput); as(request) && knownTag != "" {
				(*request).IfNoneMatch = &knownTag
			}
			return nil
		},
	})
	if hasStatus(err, http.StatusNotModified) {
		return nil, knownTag, nil
	} else if err != nil {
		return nil, "", b.explain("read", key, err)
	}
	defer reader.Close()
	var answer s3.GetObjectOutput
	reader.As(&answer)
	data, err = io.ReadAll(io.LimitReader(reader, maxBytes))
	return data, aws.ToString(answer.ETag), b.explain("read", key, err)
}

// readRange fails if the object is no longer the one with the given entity tag.
func (b *bucket) readRange(ctx context.Context, key, tag string, into []byte, offset int64) error {
	ctx, cancel := context.WithTimeout(ctx, requestTimeout+time.Duration(len(into)>>20)*time.Second)
	defer cancel()
	reader, err := b.blobs.NewRangeReader(ctx, key, offset, int64(len(into)), &blob.ReaderOptions{
		BeforeRead: func(as func(any) bool) error {
			if request := new(*s3.GetObjectInput); as(request) {
				(*request).IfMatch = &tag
			}
			return nil
		},
	})
	if err != nil {
		return err
	}
	defer reader.Close()
	_, err = io.ReadFull(reader, into)
	return err
}

// Move copies on the server, so a client that stalls cannot finish it once the source is gone.
func (b *bucket) Move(ctx context.Context, from, to string) error {
	// Servers differ in how they refuse to copy what is not there.
	if _, err := b.attributes(ctx, from); err != nil {
		return err
	}
	copying, cancel := context.WithTimeout(ctx, 5*requestTimeout)
	defer cancel()
	if err := b.blobs.Copy(copying, to, from, nil); err != nil {
		return b.explain("copy", from, err)
	}
	return b.Delete(ctx, from)
}

func (b *bucket) Delete(ctx context.Context, key string) error {
	ctx, cancel := context.WithTimeout(ctx, requestTimeout)
	defer cancel()
	if err := b.explain("delete", key, b.blobs.Delete(ctx, key)); !errors.Is(err, fs.ErrNotExist) {
		return err
	}
	return nil
}

func (b *bucket) List(ctx context.Context, folder string) iter.Seq2[store.Info, error] {
	return func(yield func(store.Info, error) bool) {
		err := b.walk(ctx, folder, "", func(entry *blob.ListObject) bool {
			if strings.HasSuffix(entry.Key, "/") { // A marker that some tools write for a folder.
				return true
			}
			var listed types.Object
			entry.As(&listed)
			return yield(store.Info{Key: entry.Key, Size: entry.Size, Modified: entry.ModTime, Tag: aws.ToString(listed.ETag)}, nil)
		})
		if err != nil {
			yield(store.Info{}, err)
		}
	}
}

func (b *bucket) Folders(ctx context.Context, folder string) (names []string, err error) {
	err = b.walk(ctx, folder, "/", func(entry *blob.ListObject) bool {
		if entry.IsDir {
			name := strings.TrimSuffix(entry.Key, "/")
			names = append(names, name[strings.LastIndexByte(name, '/')+1:])
		}
		return true
	})
	slices.Sort(names)
	return names, err
}

func (b *bucket) walk(ctx context.Context, folder, delimiter string, visit func(*blob.ListObject) bool) error {
	const pageSize = 1000
	if folder != "" && !strings.HasSuffix(folder, "/") {
		folder += "/"
	}
	for token := blob.FirstPageToken; token != nil; {
		listing, cancel := context.WithTimeout(ctx, requestTimeout)
		page, next, err := b.blobs.ListPage(listing, token, pageSize, &blob.ListOptions{Prefix: folder, Delimiter: delimiter})
		cancel()
		if err != nil {
			return b.explain("list", folder, err)
		}
		for _, entry := range page {
			if !visit(entry) {
				return nil
			}
		}
		token = next
	}
	return nil
}

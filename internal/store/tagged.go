package store

import (
	"context"
	"io"
)

// Remote is a [Bucket] on which each request takes long, and which can do with fewer of them.
type Remote interface {
	// OpenListed implements the function of that name.
	OpenListed(ctx context.Context, listed Info) Object
	// ReadIfChanged implements the function of that name.
	ReadIfChanged(ctx context.Context, key, knownTag string, maxBytes int64) (data []byte, tag string, err error)
}

// OpenListed opens an object that a listing has described. On S3 that takes no request,
// and reads fail with [ErrChanged] if the object has been replaced since.
func OpenListed(ctx context.Context, bucket Bucket, listed Info) (Object, error) {
	if remote, ok := bucket.(Remote); ok && listed.Tag != "" {
		return remote.OpenListed(ctx, listed), nil
	}
	return bucket.Open(ctx, listed.Key)
}

// ReadIfChanged returns up to maxBytes of an object with its [Info.Tag], in one request.
// The data is nil if the tag is knownTag, unless that is empty.
func ReadIfChanged(ctx context.Context, bucket Bucket, key, knownTag string, maxBytes int64) (data []byte, tag string, err error) {
	if remote, ok := bucket.(Remote); ok {
		return remote.ReadIfChanged(ctx, key, knownTag, maxBytes)
	}
	object, err := bucket.Open(ctx, key)
	if err != nil {
		return nil, "", err
	}
	defer object.Close()
	if tag = TagOf(object); tag != "" && tag == knownTag {
		return nil, tag, nil
	}
	data = make([]byte, min(object.Size(), maxBytes))
	return data, tag, ReadRange(object, data, 0)
}

// TagOf returns the [Info.Tag] of an open object.
func TagOf(object Object) string {
	if tagged, ok := object.(interface{ Tag() string }); ok {
		return tagged.Tag()
	}
	return ""
}

// ReadRange fills a buffer from an object. On S3 that is one request for just those bytes, which may run beside others.
func ReadRange(object Object, into []byte, offset int64) error {
	if remote, ok := object.(interface{ ReadRange([]byte, int64) error }); ok && len(into) > 0 {
		return remote.ReadRange(into, offset)
	}
	_, err := io.ReadFull(io.NewSectionReader(object, offset, int64(len(into))), into)
	return err
}

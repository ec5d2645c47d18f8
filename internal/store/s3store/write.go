package s3store

import (
	"context"
	"crypto/rand"
	"errors"
	"io"
	"io/fs"
	"time"

	"github.com/aws/aws-sdk-go-v2/aws"
	"github.com/aws/aws-sdk-go-v2/feature/s3/transfermanager"
	"github.com/aws/aws-sdk-go-v2/service/s3"
	"github.com/aws/smithy-go"
	"gocloud.dev/blob"
	"gocloud.dev/gcerrors"

	"github.com/fleetprof/fleetprof/internal/store"
)

const (
	// abortTimeout is how long a failed upload in parts may take to remove its parts.
	abortTimeout = 10 * time.Second
	// writeIDKey is the metadata by which a conditional write knows its own object.
	writeIDKey = "fleetprof-write"
)

func tagVersion(entityTag string) store.Version {
	if entityTag == "" {
		return store.UnknownVersion
	}
	return store.Version(entityTag)
}

func (b *bucket) Write(ctx context.Context, key string, fill func(io.Writer) error) error {
	return b.upload(ctx, key, fill, func(*transfermanager.UploadObjectInput) {})
}

func (b *bucket) Create(ctx context.Context, key string, data []byte) error {
	ctx, cancel := context.WithTimeout(ctx, requestTimeout)
	defer cancel()
	err := b.uploadIf(ctx, key, "", store.Writing(data))
	if errors.Is(err, store.ErrChanged) {
		return b.explain("create", key, fs.ErrExist)
	}
	return err
}

// Replace also compares by itself, for servers that ignore the condition.
func (b *bucket) Replace(ctx context.Context, key string, unchanged store.Version, fill func(io.Writer) error) error {
	return b.uploadIf(ctx, key, unchanged, store.ThenCompare(ctx, b, key, unchanged, fill))
}

// uploadIf settles a failed upload by looking at the object. The AWS library repeats a request
// whose answer was lost, and the repeat is refused because of the first.
func (b *bucket) uploadIf(ctx context.Context, key string, unchanged store.Version, fill func(io.Writer) error) error {
	writeID := rand.Text()
	var fillErr error
	err := b.upload(ctx, key, func(w io.Writer) error {
		fillErr = fill(w)
		return fillErr
	}, func(request *transfermanager.UploadObjectInput) {
		request.Metadata = map[string]string{writeIDKey: writeID}
		if unchanged == "" {
			request.IfNoneMatch = aws.String("*")
		} else {
			request.IfMatch = aws.String(string(unchanged))
		}
	})
	if err == nil || fillErr != nil {
		return err
	}
	refused := gcerrors.Code(err) == gcerrors.FailedPrecondition
	if _, answered := errors.AsType[smithy.APIError](err); !answered && !errors.Is(err, fs.ErrNotExist) {
		return err
	}
	var current store.Version
	switch attributes, statErr := b.attributes(ctx, key); {
	case errors.Is(statErr, fs.ErrNotExist):
	case statErr != nil:
		return errors.Join(err, statErr)
	case attributes.Metadata[writeIDKey] == writeID:
		return nil
	default:
		current = tagVersion(attributes.ETag)
	}
	if refused || !current.Matches(unchanged) {
		return store.Changed(b, key)
	}
	return err
}

func (b *bucket) upload(ctx context.Context, key string, fill func(io.Writer) error, prepare func(*transfermanager.UploadObjectInput)) error {
	ctx, abandon := context.WithTimeout(ctx, transferTimeout)
	defer abandon()
	writer, err := b.blobs.NewWriter(ctx, key, &blob.WriterOptions{
		ContentType: "application/octet-stream",
		BeforeWrite: func(as func(any) bool) error {
			var uploader *transfermanager.Client
			var request *transfermanager.UploadObjectInput
			if !as(&uploader) || !as(&request) {
				return errors.ErrUnsupported
			}
			// s3blob sets no FailTimeout, and without it the abort is sent with the cancelled context.
			*uploader = *transfermanager.New(b.client, func(options *transfermanager.Options) {
				options.FailTimeout, options.Concurrency = abortTimeout, 2
				options.RequestChecksumCalculation = b.client.Options().RequestChecksumCalculation
			})
			prepare(request)
			return nil
		},
	})
	if err != nil {
		return b.explain("write", key, err)
	}
	if err := fill(writer); err != nil {
		abandon()
		_ = writer.Close()
		return err
	}
	return b.explain("write", key, writer.Close())
}

// DeleteIfUnchanged also compares by itself, for servers that ignore the condition.
func (b *bucket) DeleteIfUnchanged(ctx context.Context, key string, unchanged store.Version) error {
	switch current, err := store.CurrentVersion(ctx, b, key); {
	case err != nil || current == "":
		return err
	case !current.Matches(unchanged):
		return store.Changed(b, key)
	}
	ctx, cancel := context.WithTimeout(ctx, requestTimeout)
	defer cancel()
	err := b.blobs.DeleteWithOptions(ctx, key, &blob.DeleteOptions{BeforeDelete: func(as func(any) bool) error {
		var request *s3.DeleteObjectInput
		if !as(&request) {
			return errors.ErrUnsupported
		}
		request.IfMatch = aws.String(string(unchanged))
		return nil
	}})
	if gcerrors.Code(err) == gcerrors.FailedPrecondition {
		// Some servers refuse in the same way when the object is gone.
		if current, err := store.CurrentVersion(ctx, b, key); err != nil || current == "" {
			return err
		}
		return store.Changed(b, key)
	}
	if err := b.explain("delete", key, err); !errors.Is(err, fs.ErrNotExist) {
		return err
	}
	return nil
}

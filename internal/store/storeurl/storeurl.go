// Package storeurl owns opening a store by its location: a folder, or an s3:// URL.
//
// Whatever imports it compiles the AWS SDK, unless it is built with the tag nos3.
package storeurl

import (
	"context"
	"errors"
	"fmt"
	"strings"

	"github.com/fleetprof/fleetprof/internal/store"
)

// Open returns the store that a --store flag names: a folder, or an s3:// URL.
func Open(ctx context.Context, location string) (store.Bucket, error) {
	scheme, _, isURL := strings.Cut(location, "://")
	switch {
	case location == "":
		return nil, errors.New("the store has no name: give a folder or an s3:// URL")
	case !isURL:
		return store.Folder(location), nil
	case strings.EqualFold(scheme, "s3"):
		return openS3(ctx, location)
	}
	return nil, fmt.Errorf("a store is a folder or an s3:// URL, not %s://", scheme)
}

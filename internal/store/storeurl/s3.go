//go:build !nos3

package storeurl

import (
	"context"

	"github.com/fleetprof/fleetprof/internal/store"
	"github.com/fleetprof/fleetprof/internal/store/s3store"
)

func openS3(ctx context.Context, location string) (store.Bucket, error) {
	return s3store.Open(ctx, location)
}

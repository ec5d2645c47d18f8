//go:build nos3

package storeurl

import (
	"context"
	"errors"

	"github.com/fleetprof/fleetprof/internal/store"
)

func openS3(context.Context, string) (store.Bucket, error) {
	return nil, errors.New("this program was built with the tag nos3, so it cannot open an s3:// store; give a folder, or build it without that tag")
}

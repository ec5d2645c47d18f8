package store

import "context"

// Open returns the store that a --store flag names.
func Open(_ context.Context, location string) (Bucket, error) {
	return Folder(location), nil
}

//go:build !linux

package store

// ListingTag is empty here, which means that a listing must not be used again.
func (Folder) ListingTag(string) string { return "" }

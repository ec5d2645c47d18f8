package summary

import (
	"fmt"
	"hash/crc32"
	"io"
)

// Key is where a file's metadata says where its summary lies.
const Key = "fleetprof.summary"

// placeFormat starts with the version. A reader passes over a summary of another.
const placeFormat = "v1 offset=%d length=%d crc32=%x"

// Place returns the metadata for an encoded summary that is written at an offset.
func Place(offset int64, encoded []byte) string {
	return fmt.Sprintf(placeFormat, offset, len(encoded), crc32.ChecksumIEEE(encoded))
}

// Read returns the encoded summary at a place in a file. It is nil if no sound one is there, as
// when another program has rewritten the file and kept its metadata. The rows say the same.
func Read(file io.ReaderAt, size int64, place string) ([]byte, error) {
	var offset, length int64
	var sum uint32
	if fields, _ := fmt.Sscanf(place, placeFormat, &offset, &length, &sum); fields < 3 || offset < 0 || length <= 0 || length > 2*maxBytes || offset >= size-length {
		return nil, nil
	}
	encoded := make([]byte, length)
	if _, err := file.ReadAt(encoded, offset); err != nil || crc32.ChecksumIEEE(encoded) != sum {
		return nil, err
	}
	return encoded, nil
}

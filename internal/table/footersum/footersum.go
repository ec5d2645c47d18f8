// Package footersum owns the checksum of a Parquet footer.
//
// Parquet checks only its pages. A flipped bit in the footer's statistics or
// offsets, or in a roll-up's list of sources, would give a wrong answer in silence.
// So the last entry of the metadata holds a CRC of all that comes before it.
package footersum

import (
	"bytes"
	"encoding/binary"
	"errors"
	"fmt"
	"hash/crc32"
	"io"

	"github.com/parquet-go/parquet-go/format"
)

const (
	key   = "fleetprof.crc32"
	unset = "00000000"
	// entryStart is the key, and then Thrift's header for a second field that is a text of eight bytes.
	entryStart = key + "\x18\x08"
	// A file ends in the footer's length and these four bytes.
	magic = "PAR1"
)

// Placeholder returns the entry with which to end a file's metadata.
func Placeholder() format.KeyValue { return format.KeyValue{Key: key, Value: unset} }

// locate returns the checksum that a footer holds, and the one that it should. Both are empty if it has none.
func locate(footer []byte) (stored, right []byte) {
	at := bytes.LastIndex(footer, []byte(entryStart))
	if at < 0 || at+len(entryStart)+len(unset) > len(footer) {
		return nil, nil
	}
	return footer[at+len(entryStart):][:len(unset)], fmt.Appendf(nil, "%08x", crc32.ChecksumIEEE(footer[:at]))
}

// Seal fills in the placeholder of an encoded footer.
func Seal(footer []byte) { copy(locate(footer)) }

// Check verifies the footer of a file. One without a checksum passes.
func Check(file io.ReaderAt, size int64) error {
	const maxFooterBytes = 256 << 20
	var tail [8]byte
	if size < int64(len(magic)+len(tail)) {
		return errors.New("it is too short to be a Parquet file")
	}
	if _, err := file.ReadAt(tail[:], size-int64(len(tail))); err != nil {
		return err
	}
	length := int64(binary.LittleEndian.Uint32(tail[:]))
	if string(tail[4:]) != magic || length > min(size-int64(len(tail)), maxFooterBytes) {
		return errors.New("it does not end as a Parquet file does, so it may be cut short")
	}
	footer := make([]byte, length)
	if _, err := file.ReadAt(footer, size-int64(len(tail))-length); err != nil {
		return err
	}
	if !bytes.Equal(locate(footer)) {
		return errors.New("its footer fails its checksum")
	}
	return nil
}

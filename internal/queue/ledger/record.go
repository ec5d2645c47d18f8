package ledger

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"hash/crc32"
	"io/fs"
	"regexp"

	"github.com/fleetprof/fleetprof/internal/store"
)

// formatVersion is the version of every record that this package stores.
const formatVersion = 1

// ErrDamaged means that a file was read to its end, and is not what was written.
var ErrDamaged = errors.New("is damaged")

// lostOrDamaged reports whether an error says that a file is missing or corrupt. Any other error is transient.
func lostOrDamaged(err error) bool {
	return errors.Is(err, fs.ErrNotExist) || errors.Is(err, ErrDamaged)
}

// checksumField ends a record, and covers all that comes before it. A record may have none.
var checksumField = regexp.MustCompile(`,"crc32":"([0-9a-f]{8})"}\n$`)

const checksumFieldBytes = len(`,"crc32":"01234567"}` + "\n")

func checksum(data []byte) string { return fmt.Sprintf("%08x", crc32.ChecksumIEEE(data)) }

// readRecord reads a JSON object with a version.
func readRecord(ctx context.Context, bucket store.Bucket, key string, record any) error {
	data, err := store.Read(ctx, bucket, key)
	if err != nil {
		return err
	}
	return decodeRecord(bucket.Location(key), data, record)
}

func decodeRecord(name string, data []byte, record any) error {
	var header struct{ Version int }
	err := json.Unmarshal(data, &header)
	covered := max(0, len(data)-checksumFieldBytes)
	switch stated := checksumField.FindSubmatch(data[covered:]); {
	case err != nil:
	case header.Version > formatVersion:
		return fmt.Errorf("%w: %s has version %d, and this release reads up to %d; upgrade fleetprof", ErrRefused, name, header.Version, formatVersion)
	case header.Version < 1:
		err = errors.New("it has no version")
	case stated != nil && string(stated[1]) != checksum(data[:covered]):
		err = errors.New("its checksum is wrong")
	default:
		err = json.Unmarshal(data, record)
	}
	if err != nil {
		return fmt.Errorf("%s %w: %w", name, ErrDamaged, err)
	}
	return nil
}

func encodeRecord(record any) []byte {
	data, err := json.Marshal(record)
	if err != nil {
		panic(err) // Records hold only numbers, text and times from our own clock.
	}
	fields := data[:len(data)-1]
	return fmt.Appendf(fields, `,"crc32":"%s"}`+"\n", checksum(fields))
}

// ConfirmLost fails unless a file is absent from a store that is there. A store that is not mounted lacks every file.
func (l *Ledger) ConfirmLost(ctx context.Context, key string) error {
	if err := l.CheckStore(ctx); err != nil {
		return err
	}
	switch _, err := l.bucket.Stat(ctx, key); {
	case err == nil:
		return fmt.Errorf("%s was missing for a moment", l.bucket.Location(key))
	case !errors.Is(err, fs.ErrNotExist):
		return err
	}
	return l.CheckStore(ctx)
}

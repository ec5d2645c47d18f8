package archive

import (
	"context"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"path"
	"strings"
	"time"

	"github.com/fleetprof/fleetprof/internal/store"
	"github.com/fleetprof/fleetprof/internal/store/incident"
)

// DamagedFolder holds the files that were set aside, each below the folder of its date.
const DamagedFolder = "_damaged/"

// DamagedFileIncident is the kind of incident that names such a file.
const DamagedFileIncident incident.Kind = "damaged-file"

// maxFreshStarts bounds how often a piece of work starts again because other processes change its files.
const maxFreshStarts = 5

// DamageError means that the store delivered a file's bytes, and that they are not a table's.
// A store that fails to deliver them gives another error.
type DamageError struct {
	Key, Location string
	Cause         error
}

func (e *DamageError) Error() string {
	return fmt.Sprintf("cannot read %s: %v; restore the file from a backup, or move it out of the store", e.Location, e.Cause)
}

func (e *DamageError) Unwrap() error { return e.Cause }

// Recovering runs work, which must be safe to repeat. It sets aside each damaged file that work
// meets and starts again, as it does when a file is replaced or deleted under it.
func Recovering(ctx context.Context, bucket store.Bucket, work func() error) error {
	return startAfresh(func() (again bool, _ error) {
		for {
			err := work()
			damage, damaged := errors.AsType[*DamageError](err)
			if !damaged {
				return Overtaken(err), err
			}
			if moved, failure := setAsideWithNeighbours(ctx, bucket, damage.Key); failure != nil {
				return false, fmt.Errorf("%w (setting it aside failed: %w)", err, failure)
			} else if !moved {
				return true, err
			}
		}
	})
}

// Restarting is [Recovering] for those who may only read: a damaged file stays where it is, and is an error.
func Restarting[T any](work func() (T, error)) (result T, err error) {
	err = startAfresh(func() (again bool, err error) {
		result, err = work()
		return Overtaken(err), err
	})
	return result, err
}

// startAfresh repeats a try for as long as it asks for that, up to [maxFreshStarts] times.
func startAfresh(try func() (again bool, _ error)) (err error) {
	for range maxFreshStarts {
		var again bool
		if again, err = try(); !again {
			return err
		}
	}
	if Overtaken(err) {
		return fmt.Errorf("%w; files were replaced or deleted during each of %d tries, so try again later or choose a shorter time", err, maxFreshStarts)
	}
	return err
}

// Overtaken reports whether an error may come of a job that replaced or deleted a file.
func Overtaken(err error) bool {
	return errors.Is(err, store.ErrChanged) || errors.Is(err, fs.ErrNotExist)
}

// setAsideWithNeighbours also looks at the footers in the same folder, since one accident tends to cut many files short.
func setAsideWithNeighbours(ctx context.Context, bucket store.Bucket, key string) (moved bool, _ error) {
	moved, err := setAside(ctx, bucket, key)
	if !moved || err != nil {
		return moved, err
	}
	neighbours, err := store.All(ctx, bucket, path.Dir(key)+"/")
	for _, neighbour := range neighbours {
		if !IsTableFile(neighbour.Key) {
			continue
		}
		if opening := WithFile(ctx, bucket, neighbour.Key, func(*File) error { return nil }); errors.As(opening, new(*DamageError)) {
			if _, err := setAside(ctx, bucket, neighbour.Key); err != nil {
				return true, err
			}
		}
	}
	return true, err
}

// setAside reads a file once more, and if it is still damaged, moves it to where no query or glob finds it.
func setAside(ctx context.Context, bucket store.Bucket, key string) (moved bool, _ error) {
	object, err := bucket.Open(ctx, key)
	if errors.Is(err, fs.ErrNotExist) {
		return false, nil
	} else if err != nil {
		return false, err
	}
	defer object.Close()
	f, err := readFooter(object, bucket, key)
	if err == nil {
		err = f.decodeAll(ctx)
	}
	damage, damaged := errors.AsType[*DamageError](err)
	if !damaged {
		return false, err
	}

	version := store.VersionOf(object)
	table, inTable, _ := strings.Cut(key, "/")
	kept := fmt.Sprintf("%s%s/%s-%s.%.8s.damaged", DamagedFolder, path.Dir(inTable), table, path.Base(key), store.EscapeName(strings.Trim(string(version), `"`)))
	err = bucket.Write(ctx, kept, func(w io.Writer) error {
		_, err := io.Copy(w, io.NewSectionReader(object, 0, object.Size()))
		return err
	})
	if err != nil {
		return false, err
	}
	err = incident.Report(ctx, bucket, incident.Incident{
		Kind: DamagedFileIncident, Subject: kept, Cause: fmt.Sprintf("%s could not be read, and was moved here: %v", key, damage.Cause),
		Remedy: "Answers lack the rows that no other file holds. Put a sound copy back under the old name if you have one, and delete this file.",
	})
	if err == nil {
		err = store.DeleteIfUnchanged(ctx, bucket, key, version)
	}
	if errors.Is(err, store.ErrChanged) {
		return false, errors.Join(bucket.Delete(ctx, kept), incident.Clear(ctx, bucket, DamagedFileIncident, kept))
	}
	return err == nil, err
}

// ReviewSetAside keeps the incident of a damaged file open for as long as the file is kept, and no longer.
func ReviewSetAside(ctx context.Context, bucket store.Bucket) error {
	incidents, err := incident.OfKind(ctx, bucket, DamagedFileIncident)
	for _, open := range incidents {
		_, failure := bucket.Stat(ctx, open.Subject)
		if failure == nil {
			failure = incident.Report(ctx, bucket, open)
		} else if errors.Is(failure, fs.ErrNotExist) {
			failure = incident.Clear(ctx, bucket, open.Kind, open.Subject)
		}
		err = errors.Join(err, failure)
	}
	return err
}

// CountSetAside returns how many files of a table and its roll-ups were set aside, among the dates that a range touches.
func CountSetAside(ctx context.Context, bucket store.Bucket, request Request) (count int, _ error) {
	for object, err := range bucket.List(ctx, DamagedFolder) {
		if err != nil {
			return 0, err
		}
		date, err := time.Parse(datePrefix+time.DateOnly, path.Base(path.Dir(object.Key)))
		if ofCode := strings.HasPrefix(path.Base(object.Key), string(Code)); err == nil && request.touches(date) && ofCode == (request.Table == Code) {
			count++
		}
	}
	return count, nil
}

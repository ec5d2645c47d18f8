package stages

import (
	"context"
	"errors"
	"io"
	"io/fs"
	"iter"
	"os"
	"time"

	"github.com/fleetprof/fleetprof/internal/store"
)

// storeCall is a moment at which a simulated process can fail, die or stall.
type storeCall struct {
	verb, key string
	// done says that the call has taken effect, and that only its answer is still to come.
	done bool
}

// faultyStore is a real folder whose calls ask first whether they may go on. Its files bear the simulated time.
type faultyStore struct {
	store.Folder
	intercept func(storeCall) error
	now       func() time.Time
	// unconditional puts back the race between jobs that replace one file.
	unconditional bool
}

// change runs a call that alters the store. It can fail before that, or after it.
func (s *faultyStore) change(verb, key string, call func() error) error {
	if err := s.intercept(storeCall{verb: verb, key: key}); err != nil {
		return err
	}
	if err := call(); err != nil {
		return err
	}
	return s.intercept(storeCall{verb, key, true})
}

// write also stops between the last byte and the rename, where a slow writer has its oldest view of the store.
func (s *faultyStore) write(key string, fill func(io.Writer) error, call func(func(io.Writer) error) error) error {
	err := call(func(w io.Writer) error {
		if err := fill(w); err != nil {
			return err
		}
		return s.intercept(storeCall{verb: "write", key: key})
	})
	if err != nil {
		return err
	}
	_ = os.Chtimes(s.Location(key), s.now(), s.now())
	return s.intercept(storeCall{"write", key, true})
}

func (s *faultyStore) Write(ctx context.Context, key string, fill func(io.Writer) error) error {
	return s.write(key, fill, func(fill func(io.Writer) error) error { return s.Folder.Write(ctx, key, fill) })
}

func (s *faultyStore) Replace(ctx context.Context, key string, unchanged store.Version, fill func(io.Writer) error) error {
	if s.unconditional {
		return s.Write(ctx, key, fill)
	}
	return s.write(key, fill, func(fill func(io.Writer) error) error { return s.Folder.Replace(ctx, key, unchanged, fill) })
}

func (s *faultyStore) Create(ctx context.Context, key string, data []byte) error {
	return s.change("create", key, func() error { return s.Folder.Create(ctx, key, data) })
}

func (s *faultyStore) Move(ctx context.Context, from, to string) error {
	return s.change("move", to, func() error { return s.Folder.Move(ctx, from, to) })
}

func (s *faultyStore) Delete(ctx context.Context, key string) error {
	return s.change("delete", key, func() error { return s.Folder.Delete(ctx, key) })
}

func (s *faultyStore) DeleteIfUnchanged(ctx context.Context, key string, unchanged store.Version) error {
	return s.change("delete", key, func() error { return s.Folder.DeleteIfUnchanged(ctx, key, unchanged) })
}

func (s *faultyStore) Stat(ctx context.Context, key string) (store.Info, error) {
	if err := s.intercept(storeCall{verb: "stat", key: key}); err != nil {
		return store.Info{}, err
	}
	return s.Folder.Stat(ctx, key)
}

func (s *faultyStore) Folders(ctx context.Context, folder string) ([]string, error) {
	if err := s.intercept(storeCall{verb: "list", key: folder}); err != nil {
		return nil, err
	}
	return s.Folder.Folders(ctx, folder)
}

func (s *faultyStore) List(ctx context.Context, folder string) iter.Seq2[store.Info, error] {
	if err := s.intercept(storeCall{verb: "list", key: folder}); err != nil {
		return func(yield func(store.Info, error) bool) { yield(store.Info{}, err) }
	}
	return s.Folder.List(ctx, folder)
}

func (s *faultyStore) Open(ctx context.Context, key string) (store.Object, error) {
	if err := s.intercept(storeCall{verb: "open", key: key}); err != nil {
		return nil, err
	}
	object, err := s.Folder.Open(ctx, key)
	if err != nil {
		return nil, err
	}
	return faultyObject{object, func() error { return s.intercept(storeCall{verb: "read", key: key}) }}, nil
}

type faultyObject struct {
	store.Object
	intercept func() error
}

func (o faultyObject) ReadAt(into []byte, offset int64) (int, error) {
	if err := o.intercept(); err != nil {
		return 0, err
	}
	return o.Object.ReadAt(into, offset)
}

// partialStore is a folder in which some files seem absent.
type partialStore struct {
	store.Folder
	hides func(key string) bool
}

func (s partialStore) Open(ctx context.Context, key string) (store.Object, error) {
	if s.hides(key) {
		return nil, errors.Join(fs.ErrNotExist, errors.New(key))
	}
	return s.Folder.Open(ctx, key)
}

func (s partialStore) List(ctx context.Context, folder string) iter.Seq2[store.Info, error] {
	return func(yield func(store.Info, error) bool) {
		for object, err := range s.Folder.List(ctx, folder) {
			if (err != nil || !s.hides(object.Key)) && !yield(object, err) {
				return
			}
		}
	}
}

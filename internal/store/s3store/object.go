package s3store

import (
	"io"
	"io/fs"
	"slices"
	"sync"

	"github.com/fleetprof/fleetprof/internal/store"
)

// Parquet readers and io.Copy read a few kilobytes at a time, so an object keeps its latest blocks.
const (
	blockBytes = 1 << 20
	keptBlocks = 16
)

type object struct {
	size  int64
	tag   string
	fetch func(into []byte, offset int64) error

	mutex  sync.Mutex
	blocks []block // Most recently used last.
}

type block struct {
	offset int64
	data   []byte
}

func (o *object) Size() int64 { return o.size }

func (o *object) Version() store.Version { return tagVersion(o.tag) }

func (o *object) Tag() string { return o.tag }

func (o *object) ReadRange(into []byte, offset int64) error { return o.fetch(into, offset) }

func (*object) Close() error { return nil }

func (o *object) ReadAt(into []byte, offset int64) (n int, err error) {
	if offset < 0 {
		return 0, fs.ErrInvalid
	}
	wanted := into[:max(0, min(int64(len(into)), o.size-offset))]
	if len(wanted) >= blockBytes {
		if err := o.fetch(wanted, offset); err != nil {
			return 0, err
		}
		n = len(wanted)
	}
	for n < len(wanted) {
		at := offset + int64(n)
		data, err := o.block(at - at%blockBytes)
		if err != nil {
			return n, err
		}
		n += copy(wanted[n:], data[at%blockBytes:])
	}
	if n < len(into) {
		return n, io.EOF
	}
	return n, nil
}

func (o *object) block(offset int64) ([]byte, error) {
	o.mutex.Lock()
	defer o.mutex.Unlock()
	if i := slices.IndexFunc(o.blocks, func(b block) bool { return b.offset == offset }); i >= 0 {
		found := o.blocks[i]
		o.blocks = append(slices.Delete(o.blocks, i, i+1), found)
		return found.data, nil
	}
	data := make([]byte, min(blockBytes, o.size-offset))
	if err := o.fetch(data, offset); err != nil {
		return nil, err
	}
	if len(o.blocks) == keptBlocks {
		o.blocks = slices.Delete(o.blocks, 0, 1)
	}
	o.blocks = append(o.blocks, block{offset, data})
	return data, nil
}

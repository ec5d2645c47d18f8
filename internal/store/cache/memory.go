package cache

import (
	"context"
	"errors"
	"fmt"
	"os"
	"sync"

	"golang.org/x/sys/unix"
)

// What a process keeps in memory for want of a cache. Each file takes a descriptor.
const (
	maxMemoryBytes = 1 << 30
	maxMemoryFiles = 512
)

// memoryFiles stand in for files that the folder could not take. They last until the cache is closed.
type memoryFiles struct {
	mu    sync.Mutex
	files map[string]*os.File
	bytes int64
}

// FileOrMemory is [Folder.File], but keeps a file of a known size in memory if the folder cannot take it.
func (f *Folder) FileOrMemory(ctx context.Context, name string, size int64, fill func(*os.File) error) (string, error) {
	if path := f.memory.lookUp(name); path != "" {
		return path, nil
	}
	path, err := f.File(ctx, name, fill)
	if !errors.Is(err, ErrUnwritable) {
		return path, err
	}
	if path, memoryErr := f.memory.add(name, size, fill); path != "" || memoryErr != nil {
		return path, memoryErr
	}
	return "", fmt.Errorf("%w; free space there, or give another --cache", err)
}

func (m *memoryFiles) lookUp(name string) string {
	m.mu.Lock()
	defer m.mu.Unlock()
	return pathOf(m.files[name])
}

func pathOf(file *os.File) string {
	if file == nil {
		return ""
	}
	return fmt.Sprint("/proc/self/fd/", file.Fd())
}

// add returns "" if there is no room.
func (m *memoryFiles) add(name string, size int64, fill func(*os.File) error) (string, error) {
	m.mu.Lock()
	defer m.mu.Unlock()
	if m.files[name] != nil || m.bytes+size > maxMemoryBytes || len(m.files) >= maxMemoryFiles {
		return pathOf(m.files[name]), nil
	}
	descriptor, err := unix.MemfdCreate(name, unix.MFD_CLOEXEC)
	if err != nil {
		return "", err
	}
	file := os.NewFile(uintptr(descriptor), name)
	if err := fill(file); err != nil {
		return "", errors.Join(err, file.Close())
	}
	if m.files == nil {
		m.files = map[string]*os.File{}
	}
	m.files[name], m.bytes = file, m.bytes+size
	return pathOf(file), nil
}

func (m *memoryFiles) close() {
	m.mu.Lock()
	defer m.mu.Unlock()
	for _, file := range m.files {
		_ = file.Close()
	}
	m.files, m.bytes = nil, 0
}

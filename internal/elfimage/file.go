package elfimage

import (
	"archive/zip"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"golang.org/x/sys/unix"
)

// memberSeparator stands between an archive's path and a member's, as Android writes it.
const memberSeparator = "!/"

// Member is a file that an archive holds uncompressed, so that a process can map it.
type Member struct {
	// Path is ARCHIVE!/MEMBER, which [Open] accepts.
	Path         string
	Offset, Size uint64
}

// IsArchive reports whether a path names a file that libraries are mapped out of.
func IsArchive(path string) bool {
	return slices.Contains([]string{".apk", ".zip"}, strings.ToLower(filepath.Ext(path)))
}

// Members lists the shared libraries that can be mapped out of an archive.
func Members(archive string) ([]Member, error) {
	file, size, err := openRegular(archive)
	if err != nil {
		return nil, err
	}
	defer file.Close()
	reader, err := zip.NewReader(file, size)
	if err != nil {
		return nil, fmt.Errorf("%s: %w", archive, err)
	}
	var members []Member
	for _, entry := range reader.File {
		if entry.Method != zip.Store || !strings.Contains(entry.Name, ".so") {
			continue
		}
		if offset, err := entry.DataOffset(); err == nil && offset <= size && entry.UncompressedSize64 <= uint64(size-offset) {
			members = append(members, Member{archive + memberSeparator + entry.Name, uint64(offset), entry.UncompressedSize64})
		}
	}
	return members, nil
}

// IsAbsent reports whether an error from [Open] means that there is no file at the path.
func IsAbsent(err error) bool {
	return errors.Is(err, fs.ErrNotExist) || errors.Is(err, unix.ENOTDIR) || errors.Is(err, errNotRegular)
}

var errNotRegular = fmt.Errorf("%w, nor any regular one", ErrNotELF)

// openRegular never opens a device or a pipe, which a mapped path may well name.
func openRegular(path string) (*os.File, int64, error) {
	info, err := os.Stat(path)
	if err != nil {
		return nil, 0, err
	}
	if !info.Mode().IsRegular() {
		return nil, 0, fmt.Errorf("%s: %w", path, errNotRegular)
	}
	file, err := os.Open(path)
	if err != nil {
		return nil, 0, err
	}
	if info, err = file.Stat(); err != nil {
		return nil, 0, errors.Join(err, file.Close())
	}
	return file, info.Size(), nil
}

// locate opens the file that holds a path's bytes, and says where in it they are.
func locate(path string) (file *os.File, offset, size int64, err error) {
	archive, _, found := strings.Cut(path, memberSeparator)
	if !found || !IsArchive(archive) {
		file, size, err = openRegular(path)
		return file, 0, size, err
	}
	members, err := Members(archive)
	if err != nil {
		return nil, 0, 0, err
	}
	i := slices.IndexFunc(members, func(m Member) bool { return m.Path == path })
	if i < 0 {
		return nil, 0, 0, fmt.Errorf("%s: %w", path, fs.ErrNotExist)
	}
	file, _, err = openRegular(archive)
	return file, int64(members[i].Offset), int64(members[i].Size), err
}

// OpenReader returns the bytes of a file, or of ARCHIVE!/MEMBER.
func OpenReader(path string) (io.ReadCloser, error) {
	file, offset, size, err := locate(path)
	if err != nil {
		return nil, err
	}
	return struct {
		io.Reader
		io.Closer
	}{io.NewSectionReader(file, offset, size), file}, nil
}

package spool

import (
	"cmp"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"time"

	"golang.org/x/sys/unix"
)

const (
	versionFile   = "VERSION"
	versionPrefix = "fleetprof spool "
	version       = 1

	batchSuffix  = ".batch"
	lostSuffix   = ".lost"
	binarySuffix = ".elf"
	partSuffix   = ".part"
)

var (
	entryPattern  = regexp.MustCompile(`^(\d{12}|[1-9]\d{12,18})-(0|[1-9]\d{0,17})(\.batch|\.lost)(\.part)?$`)
	binaryPattern = regexp.MustCompile(`^([0-9a-f]+)-(.*)\.elf(\.part)?$`)
)

// Open takes a folder for this process alone, and makes it if need be. It never touches a file that it did not name.
func Open(folder string, limit int64, warn func(string)) (*Spool, error) {
	s := &Spool{folder: folder, limit: limit, warn: warn, readFile: os.ReadFile, binaries: map[string]Binary{}}
	err := os.MkdirAll(folder, 0o700)
	if err == nil {
		s.lock, err = os.OpenFile(filepath.Join(folder, versionFile), os.O_RDWR|os.O_CREATE, 0o600)
	}
	if err != nil {
		return nil, fmt.Errorf("spool: %w; give --spool a folder that this user may write to", err)
	}
	if err = s.claim(); err == nil {
		err = s.scan()
	}
	if err != nil {
		s.Close()
		return nil, fmt.Errorf("spool %s: %w", folder, err)
	}
	return s, nil
}

func (s *Spool) claim() error {
	if err := unix.Flock(int(s.lock.Fd()), unix.LOCK_EX|unix.LOCK_NB); errors.Is(err, unix.EWOULDBLOCK) {
		return errors.New("another agent is using it; stop that one, or give this one its own --spool")
	} else if err != nil {
		return fmt.Errorf("locking it: %w", err)
	}
	text, err := io.ReadAll(io.LimitReader(s.lock, 100))
	if err != nil {
		return err
	}
	if len(text) == 0 {
		if _, err := fmt.Fprintln(s.lock, versionPrefix+strconv.Itoa(version)); err != nil && !errors.Is(err, unix.ENOSPC) {
			return err
		}
		return nil
	}
	digits, ours := strings.CutPrefix(strings.TrimSpace(string(text)), versionPrefix)
	switch found, err := strconv.Atoi(digits); {
	case !ours || err != nil:
		return fmt.Errorf("its file %s is not a spool's; give --spool a folder of its own", versionFile)
	case found > version:
		return fmt.Errorf("it has version %d, and this release reads up to %d; upgrade, or give another --spool", found, version)
	}
	return nil
}

func (s *Spool) scan() error {
	files, err := os.ReadDir(s.folder)
	if err != nil {
		return err
	}
	for _, file := range files {
		// A batch that is passed over would be sent after later ones, and so be dropped as a repeat.
		if info, err := file.Info(); err != nil && !errors.Is(err, fs.ErrNotExist) {
			return err
		} else if err == nil && info.Mode().IsRegular() {
			s.adopt(info)
		}
	}
	slices.SortFunc(s.queue, func(a, b entry) int { return cmp.Compare(a.number, b.number) })
	if len(s.queue) == 0 {
		return nil
	}
	if info, err := os.Stat(s.path(s.queue[0], batchSuffix)); err == nil && time.Since(info.ModTime()) > ResendWindow {
		s.warn("the oldest batch may have arrived so long ago that a repeat would count twice; its samples are counted as lost")
		s.evict(0)
	}
	return nil
}

func (s *Spool) adopt(info fs.FileInfo) {
	path := filepath.Join(s.folder, info.Name())
	parts, binary := entryPattern.FindStringSubmatch(info.Name()), binaryPattern.FindStringSubmatch(info.Name())
	switch unfinished := strings.HasSuffix(path, partSuffix); {
	case binary != nil && unfinished:
		os.Remove(path)
	case binary != nil:
		s.binaries[binary[1]] = Binary{BuildID: binary[1], Name: binary[2], Path: path, bytes: onDisk(info.Size())}
		s.used += onDisk(info.Size())
	case parts != nil:
		var e entry
		e.number, _ = strconv.ParseUint(parts[1], 10, 64)
		e.samples, _ = strconv.ParseInt(parts[2], 10, 64)
		s.next = max(s.next, e.number+1)
		switch {
		case unfinished:
			os.Remove(path)
			s.giveUp(e)
		case parts[3] == lostSuffix:
			s.lost = append(s.lost, e)
		default:
			e.bytes = onDisk(info.Size())
			s.used, s.queue = s.used+e.bytes, append(s.queue, e)
		}
	}
}

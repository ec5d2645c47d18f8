package store

import (
	"fmt"
	"os"
	"time"

	"golang.org/x/sys/unix"
)

// Two changes within one tick of a file system's clock leave the same time. These are well above a tick.
const (
	// fineTick is for the kernel's clock, which ticks at least every 10 ms.
	fineTick = 100 * time.Millisecond
	// coarseTick is for file systems that keep whole seconds.
	coarseTick = 2 * time.Second
)

const zfsMagic = 0x2fc12fc1

// ListingTag returns a text that differs whenever the names directly below a folder do. It vouches for
// listings that begin after the call. It is empty if the folder has only just changed, or if its times prove nothing.
func (f Folder) ListingTag(folder string) string {
	now := time.Now()
	opened, err := os.Open(f.Location(folder))
	if err != nil {
		return ""
	}
	defer opened.Close()
	var system unix.Statfs_t
	var stat unix.Stat_t
	if fd := int(opened.Fd()); unix.Fstatfs(fd, &system) != nil || !stampsFolders(uint32(system.Type)) || unix.Fstat(fd, &stat) != nil {
		return ""
	}
	// Unlike the modification time, which tar and rsync put back, no program can set this one.
	changed := time.Unix(stat.Ctim.Unix())
	if !tickHasPassed(changed, now) {
		return ""
	}
	return fmt.Sprintf("%x-%x-%x", stat.Dev, stat.Ino, changed.UnixNano())
}

// stampsFolders reports whether a kind of file system marks each change of a folder by this machine's clock.
// NFS goes by its server's clock, and many FUSE file systems make a folder's times up.
func stampsFolders(kind uint32) bool {
	switch kind {
	case unix.EXT4_SUPER_MAGIC, unix.XFS_SUPER_MAGIC, unix.BTRFS_SUPER_MAGIC, unix.F2FS_SUPER_MAGIC, unix.TMPFS_MAGIC, unix.OVERLAYFS_SUPER_MAGIC, zfsMagic:
		return true
	default:
		return false
	}
}

// tickHasPassed reports whether any change from now on must leave a later time than the last one did.
func tickHasPassed(changed, now time.Time) bool {
	if changed.Nanosecond() == 0 {
		return now.Sub(changed) > coarseTick
	}
	return now.Sub(changed) > fineTick
}

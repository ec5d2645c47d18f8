// Package transient tells the errors that say something about this host at this
// moment from those that say something about the file that was asked for.
package transient

import (
	"errors"
	"slices"
	"syscall"
)

var shortages = []syscall.Errno{syscall.EMFILE, syscall.ENFILE, syscall.ENOMEM, syscall.ENOBUFS, syscall.EAGAIN, syscall.EINTR, syscall.EBUSY}

// faults may be the file's own, as with a bad sector, or those of a disk or network that will come back.
var faults = []syscall.Errno{syscall.EIO, syscall.ESTALE, syscall.ETIMEDOUT, syscall.ENOTCONN}

// Shortage reports whether the host lacked something, such as descriptors or memory. Any other file would have failed too.
func Shortage(err error) bool { return among(shortages, err) }

// Is reports whether the same call may succeed later.
func Is(err error) bool { return Shortage(err) || among(faults, err) }

// Only returns err if it is transient, and else nil.
func Only(err error) error {
	if Is(err) {
		return err
	}
	return nil
}

// Cause returns the system's own words, without the path, so that one shortage makes one warning.
func Cause(err error) string {
	if errno, ok := errors.AsType[syscall.Errno](err); ok {
		return errno.Error()
	}
	return err.Error()
}

func among(list []syscall.Errno, err error) bool {
	errno, ok := errors.AsType[syscall.Errno](err)
	return ok && slices.Contains(list, errno)
}

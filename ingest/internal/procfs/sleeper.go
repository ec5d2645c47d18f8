package procfs

import (
	"os"
	"strconv"
	"strings"

	"golang.org/x/sys/unix"
)

// Asleep returns the process of a thread that is blocked or stopped, or else 0.
func Asleep(tid uint32) (pid uint32) {
	if state := Status(tid, "State"); len(state) == 0 || !strings.Contains("SDTt", state[0]) {
		return 0
	}
	return Related(tid, "Tgid")
}

// BlockedAt returns the stack pointer and the program counter of a blocked thread, or zeros if it runs. It takes the right to trace it.
func BlockedAt(tid uint32) (sp, pc uint64, err error) {
	text, err := os.ReadFile(Folder(tid) + "syscall")
	// NUMBER, the arguments if that is a system call's, SP and PC.
	if fields := strings.Fields(string(text)); len(fields) >= 3 {
		sp, _ = strconv.ParseUint(fields[len(fields)-2], 0, 64)
		pc, _ = strconv.ParseUint(fields[len(fields)-1], 0, 64)
	}
	return sp, pc, err
}

// ReadStack fills as much of a buffer as a thread has mapped from an address on, and returns that part.
func ReadStack(tid uint32, sp uint64, buffer []byte) []byte {
	local := []unix.Iovec{{Base: &buffer[0]}}
	local[0].SetLen(len(buffer))
	var pages []unix.RemoteIovec // A read is promised to end early only between two of these.
	for left, page := len(buffer), os.Getpagesize(); left > 0; {
		size := min(left, page-int(sp%uint64(page)))
		pages = append(pages, unix.RemoteIovec{Base: uintptr(sp), Len: size})
		sp, left = sp+uint64(size), left-size
	}
	n, _ := unix.ProcessVMReadv(int(tid), local, pages, 0)
	return buffer[:max(n, 0)]
}

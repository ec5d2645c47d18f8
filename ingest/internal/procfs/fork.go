package procfs

import (
	"strconv"
	"strings"
)

// ForkedFrom returns the parent of a process, if both still run the program that they did at the fork.
// They then have their stack at the same address, which is random.
func ForkedFrom(pid uint32) (parent uint32, ok bool) {
	// Fields of /proc/PID/stat, counted from the one after the name, and the kernel's PF_FORKNOEXEC.
	const parentField, flagsField, stackField, forkedWithoutExec = 1, 6, 25, 0x40
	own := statFields(pid)
	if len(own) <= stackField || own[stackField] == "0" {
		return 0, false
	}
	id, _ := strconv.ParseUint(own[parentField], 10, 32)
	if flags, _ := strconv.ParseUint(own[flagsField], 10, 64); flags&forkedWithoutExec == 0 {
		return 0, false
	}
	other := statFields(uint32(id))
	return uint32(id), len(other) > stackField && other[stackField] == own[stackField]
}

func statFields(pid uint32) []string {
	line := Line(Folder(pid) + "stat")
	return strings.Fields(line[strings.LastIndexByte(line, ')')+1:])
}

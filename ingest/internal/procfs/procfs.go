// Package procfs owns what /proc tells of this host's processes. A process may
// exit at any moment, so most of its functions give nothing rather than an error.
// Those whose empty result would be mistaken for an exit do return transient errors.
package procfs

import (
	"bufio"
	"bytes"
	"io"
	"os"
	"strconv"
	"strings"

	"golang.org/x/sys/unix"

	"github.com/fleetprof/fleetprof/ingest/internal/perfevent"
	"github.com/fleetprof/fleetprof/ingest/internal/transient"
)

// Folder returns the folder of a process or thread, with a final slash.
func Folder[ID int | uint32](id ID) string { return "/proc/" + strconv.Itoa(int(id)) + "/" }

// Line returns a small file without its last line end, or "".
func Line(path string) string {
	text, _ := os.ReadFile(path)
	return string(bytes.TrimSuffix(text, []byte("\n")))
}

// Sysctl returns the value of kernel.NAME, or "".
func Sysctl(name string) string { return Line("/proc/sys/kernel/" + name) }

// Status returns the values of one line of a process's status, such as "PPid".
func Status(pid uint32, key string) []string {
	_, rest, _ := strings.Cut(Line(Folder(pid)+"status"), "\n"+key+":")
	line, _, _ := strings.Cut(rest, "\n")
	return strings.Fields(line)
}

// Related returns the process that a line of the status names, or 0.
func Related(pid uint32, key string) uint32 {
	id, _ := strconv.ParseUint(strings.Join(Status(pid, key), ""), 10, 32)
	return uint32(id)
}

// Processes lists all processes.
func Processes() ([]int, error) { return numbered("/proc") }

// Threads lists the threads of a process, or none if it is gone.
func Threads(pid int) ([]int, error) { return numbered(Folder(pid) + "task") }

func numbered(path string) (ids []int, err error) {
	folder, err := os.Open(path)
	if err != nil {
		return nil, transient.Only(err)
	}
	defer folder.Close()
	names, err := folder.Readdirnames(0)
	for _, name := range names {
		if id, err := strconv.Atoi(name); err == nil {
			ids = append(ids, id)
		}
	}
	return ids, transient.Only(err)
}

// Family lists a process and then its descendants, without ourselves.
func Family(root int) ([]int, error) {
	all, err := Processes()
	if err != nil {
		return nil, err
	}
	children := map[int][]int{}
	for _, pid := range all {
		life, err := LifeOf(pid)
		if transient.Is(err) {
			return nil, err
		}
		if pid != root && pid != os.Getpid() {
			children[life.Parent] = append(children[life.Parent], pid)
		}
	}
	family := []int{root}
	for i := 0; i < len(family); i++ {
		family = append(family, children[family[i]]...)
	}
	return family, nil
}

// Code returns the executable mappings of a process, read through one of its
// threads, as the kernel would have reported them.
func Code(pid, tid uint32) ([]perfevent.Mmap, error) {
	file, err := os.Open(Folder(tid) + "maps")
	if err != nil {
		return nil, err
	}
	defer file.Close()
	return parseMaps(file, pid)
}

func parseMaps(r io.Reader, pid uint32) (code []perfevent.Mmap, err error) {
	lines := bufio.NewScanner(r)
	for lines.Scan() {
		line := lines.Bytes()
		if at := bytes.IndexByte(line, ' ') + len(" rw"); at >= len(line) || line[at] != 'x' {
			continue
		}
		// START-LIMIT PERMISSIONS OFFSET MAJOR:MINOR INODE PATH
		fields := strings.SplitN(string(line)+" ", " ", 6)
		if len(fields) < 6 {
			continue
		}
		start, limit := hexPair(fields[0], "-")
		offset, _ := hexPair(fields[2], " ")
		major, minor := hexPair(fields[3], ":")
		inode, _ := strconv.ParseUint(fields[4], 10, 64)
		path := strings.ReplaceAll(strings.TrimLeft(strings.TrimSuffix(fields[5], " "), " "), `\012`, "\n")
		if start < limit {
			code = append(code, perfevent.Mmap{
				PID: pid, Start: start, Length: limit - start, Offset: offset, Path: path,
				Device: minor<<32 | major, Inode: inode, Executable: true, Shared: strings.HasSuffix(fields[1], "s"),
			})
		}
	}
	return code, lines.Err()
}

// FileStart returns where a process has the first byte of the file that it has mapped at an address.
func FileStart(pid uint32, address uint64) (uint64, bool) {
	file, err := os.Open(Folder(pid) + "maps")
	if err != nil {
		return 0, false
	}
	defer file.Close()
	var base uint64
	var baseFile string
	for lines := bufio.NewScanner(file); lines.Scan(); {
		fields := strings.SplitN(lines.Text(), " ", 6)
		if len(fields) < 5 || fields[4] == "0" {
			continue
		}
		start, limit := hexPair(fields[0], "-")
		if offset, _ := hexPair(fields[2], " "); offset == 0 {
			base, baseFile = start, fields[3]+fields[4]
		}
		if start <= address && address < limit {
			return base, baseFile == fields[3]+fields[4]
		}
	}
	return 0, false
}

func hexPair(text, separator string) (first, second uint64) {
	a, b, _ := strings.Cut(text, separator)
	first, _ = strconv.ParseUint(a, 16, 64)
	second, _ = strconv.ParseUint(b, 16, 64)
	return first, second
}

// Contained reports whether we run in a PID namespace other than the host's.
func Contained() bool {
	const initialNamespace = 0xeffffffc
	var stat unix.Stat_t
	return unix.Stat("/proc/self/ns/pid", &stat) == nil && stat.Ino != initialNamespace
}

// Path returns a path by which this process can open a file again, even after it was deleted.
func Path(file *os.File) string { return "/proc/self/fd/" + strconv.Itoa(int(file.Fd())) }

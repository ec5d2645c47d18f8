package symbolize

import (
	"cmp"
	"debug/elf"
	"io"
	"math/bits"
	"path/filepath"
	"slices"
	"strings"

	"github.com/fleetprof/fleetprof/internal/elfimage"
	"github.com/fleetprof/fleetprof/internal/elfimage/buildid"
)

// Kind is the part that a file plays for a build ID.
type Kind string

// The kinds of file.
const (
	// KindBinary holds the code, and perhaps symbols and DWARF too.
	KindBinary Kind = "binary"
	// KindDebug is a separate debug file.
	KindDebug Kind = "debug"
	// KindSupplement holds DWARF that several binaries share, as dwz makes it. It has an ID of its own.
	KindSupplement Kind = "supplement"
	// KindSplit is a .dwo or .dwp file.
	KindSplit Kind = "split"
	// KindUnwindTable is Chromium's compact unwind table.
	KindUnwindTable Kind = "unwind-table"
)

var kinds = []Kind{KindBinary, KindDebug, KindSupplement, KindSplit, KindUnwindTable}

// Content says what an ELF file holds. The values are part of the store's format.
type Content uint8

// What a file may hold.
const (
	ContentCode Content = 1 << iota
	ContentDWARF
	ContentSymbols
	ContentMiniDebugInfo
	ContentDebugFrame
)

// Has reports whether c includes all of other.
func (c Content) Has(other Content) bool { return c&other == other }

// String lists the content for people.
func (c Content) String() string {
	var parts []string
	if c.Has(ContentSymbols) {
		c &^= ContentMiniDebugInfo
	}
	for i, name := range []string{"code", "dwarf", "symtab", "minidebuginfo", "debug-frame"} {
		if c.Has(1 << i) {
			parts = append(parts, name)
		}
	}
	return strings.Join(parts, ",")
}

// Source describes one file of a build ID.
type Source struct {
	BuildID string `json:"build_id"`
	Kind    Kind   `json:"kind"`
	// Name is the file's name for people. It is never used as a path.
	Name string `json:"name"`
	// Path is where the file is. A library inside an APK is written ARCHIVE!/MEMBER.
	Path    string  `json:"-"`
	Size    int64   `json:"size"`
	Content Content `json:"content"`
	// Detail is the size of the symbols and DWARF when decompressed. It ranks files of equal content.
	Detail uint64 `json:"detail"`
	// Hash identifies the file's bytes.
	Hash string `json:"hash"`
}

// Open returns the file's bytes.
func (s Source) Open() (io.ReadCloser, error) { return elfimage.OpenReader(s.Path) }

func (s Source) isMain() bool { return s.Kind == KindBinary || s.Kind == KindDebug }

// covers reports whether other has nothing to add to s, provided that s is sound.
func (s Source) covers(other Source) bool {
	if s.Hash == other.Hash {
		return true
	}
	if buildid.IsLayout(other.BuildID) && s.BuildID != other.BuildID {
		return false
	}
	return s.isMain() && other.isMain() && s.Content.Has(other.Content) &&
		(s.Detail >= other.Detail || s.Content.Has(ContentDWARF) && !other.Content.Has(ContentDWARF))
}

// bestFirst is a total order in which a file comes before all that it covers.
func bestFirst(a, b Source) int {
	return cmp.Or(
		cmp.Compare(slices.Index(kinds[2:], a.Kind), slices.Index(kinds[2:], b.Kind)),
		cmp.Compare(b.Content&ContentDWARF, a.Content&ContentDWARF),
		cmp.Compare(b.Detail, a.Detail),
		cmp.Compare(bits.OnesCount8(uint8(b.Content)), bits.OnesCount8(uint8(a.Content))),
		cmp.Compare(a.Hash, b.Hash),
	)
}

// describe returns all that an ELF file says of itself. The ID and hash are left to the caller.
func describe(path string, image *elfimage.Image) Source {
	source := Source{Kind: KindDebug, Name: filepath.Base(path), Path: path, Size: int64(len(image.Bytes()))}
	for name, content := range map[string]Content{
		".debug_info": ContentDWARF, ".debug_line": 0, ".symtab": ContentSymbols,
		".gnu_debugdata": ContentMiniDebugInfo, ".debug_frame": ContentDebugFrame,
	} {
		if size := image.SectionSize(name); size > 0 {
			source.Content |= content
			source.Detail += size
		}
	}
	if source.Content.Has(ContentSymbols) {
		source.Content |= ContentMiniDebugInfo // A subset of the symbols.
	}
	switch {
	case image.SectionSize(".debug_info.dwo") > 0 && !image.HasCode():
		source.Kind, source.Content = KindSplit, ContentDWARF
	case image.HasCode():
		source.Kind = KindBinary
		source.Content |= ContentCode
	case !slices.ContainsFunc(image.Sections, func(s *elf.Section) bool { return s.Flags&elf.SHF_EXECINSTR != 0 }) && len(image.Progs) == 0:
		source.Kind = KindSupplement
	}
	return source
}

// ownID returns the ID that a file gives itself, or "" if only another file can vouch for it.
func ownID(image *elfimage.Image) string {
	if image.IsBOLTOutput() {
		if !image.HasCode() {
			return ""
		}
		return image.ID()
	}
	if id := cmp.Or(image.BuildID(), image.SupplementID()); id != "" || !image.HasCode() || image.Type == elf.ET_REL {
		return id
	}
	return image.ID()
}

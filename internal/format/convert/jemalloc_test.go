package convert

import (
	"strings"
	"testing"
)

const jemallocStacks = `heap_v2/524288
  t*: 13: 67112960 [0: 0]
  t0: 13: 67112960 [0: 0] main thread
@ 0x7f0000001101 0x55000000215a
  t*: 1: 67108864 [0: 0]
  t0: 1: 67108864 [0: 0]
@ 0x7f0000001101 0x55000000219b
  t*: 2: 2048 [0: 0]
  t0: 2: 2048 [0: 0]
`

const jemallocDumpText = jemallocStacks + `
MAPPED_LIBRARIES:
550000000000-550000002000 r--p 00000000 08:01 17       /srv/my app
550000002000-550000003000 r-xp 00002000 08:01 17       /srv/my app
7f0000001000-7f0000002000 r-xp 00005000 08:01 18       /lib/libjemalloc.so.2
7f0000003000-7f0000004000 rw-p 00000000 00:00 0
`

const jeprofRawText = "--- symbol\nbinary=/srv/app\n0x00007f0000001101 alloc\n0x0000550000002159 main--grow[inline]\n0x000055000000219a parse<0000000000002177>\n---\n--- heap\n" + jemallocStacks

func TestJemalloc(t *testing.T) {
	const large, small = "/srv/my app+0x2159", "/srv/my app+0x219a"
	for _, text := range []string{jemallocDumpText, "\uFEFF" + strings.ReplaceAll(jemallocDumpText, "\n", "\r\n")} {
		r := converted(t, text)
		// One allocation of 1 KiB in 512.5 is sampled.
		same(t, r.sums("inuse_space"), sums{large: 64 << 20, small: 1049600})
		same(t, r.sums("inuse_objects"), sums{large: 1, small: 1025})
		same(t, r.kinds()[:2], []string{"inuse_objects GAUGE 1 1", "inuse_space GAUGE 67108864 1"})
		same(t, r.rows[0].series.Service, "my app")
		r.warns(t, "")
	}
	r := converted(t, strings.NewReplacer("67108864 [0: 0]", "67108864 [2: 134217728]", "2048 [0: 0]", "2048 [2: 2048]").Replace(jemallocDumpText))
	same(t, r.sums("alloc_space"), sums{large: 128 << 20, small: 1049600})
	r.warns(t, "running totals")

	same(t, converted(t, jeprofRawText).sums("inuse_space"), sums{"main;grow;alloc": 64 << 20, "parse;alloc": 1049600})
}

func TestDamagedJemalloc(t *testing.T) {
	r := converted(t, jemallocDumpText[:strings.Index(jemallocDumpText, "2048")])
	same(t, r.sums("inuse_space"), sums{"?;?": 64 << 20})
	r.warns(t, "cut short")
	refused(t, strings.Replace(jemallocDumpText, "t*: 2:", "t*: two:", 1), "line 8 does not belong in a jemalloc heap dump")
}

func FuzzJemalloc(f *testing.F) { fuzzAny(f, jemallocDumpText, jeprofRawText) }

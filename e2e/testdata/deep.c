// Two callers share a recursion of about 48 KiB, and each has its own work done at every level.
#include <time.h>

#define OPAQUE __attribute__((noinline, noipa))

static volatile unsigned sink;

OPAQUE void parse_item(void) { for (unsigned i = 0; i < 20000; i++) sink += i; }
OPAQUE void print_item(void) { for (unsigned i = 0; i < 20000; i++) sink -= i; }

OPAQUE void descend(int levels, void (*visit)(void)) {
  volatile char frame[FRAME_BYTES];
  // The kernel ends a copy at a page that was never touched.
  for (int i = 0; i < FRAME_BYTES; i += 1024) frame[i] = 1;
  visit();
  if (levels > 0) descend(levels - 1, visit);
  sink += frame[0];
}

OPAQUE void parse(void) { descend(48000 / FRAME_BYTES, parse_item); sink++; }
OPAQUE void print(void) { descend(48000 / FRAME_BYTES, print_item); sink++; }

int main(void) {
  while (clock() < CLOCKS_PER_SEC) {
    parse();
    print();
  }
}

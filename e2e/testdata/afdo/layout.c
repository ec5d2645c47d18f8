// Hot and rare functions that alternate, with a switch and an indirect call.
#include <stdio.h>
#include <stdlib.h>

#define APART __attribute__((noinline))

APART unsigned hot_first(unsigned x) { return x * 2654435761u + (x >> 7); }
APART unsigned never_run(unsigned x) { return (unsigned)printf("%u\n", x); }
APART unsigned hot_second(unsigned x) {
  switch (x >> 29) {
  case 0: return x + 11;
  case 1: return x * 5 + 1;
  case 2: return x ^ 0x5bd1e995;
  case 3: return x - 77;
  case 4: return x / 3;
  case 5: return ~x;
  default: return x << 1 | 1;
  }
}

unsigned (*volatile step)(unsigned) = hot_second;

int main(int argc, char **argv) {
  unsigned x = 1;
  for (long i = atol(argv[1]); i > 0; i--) {
    x = step(hot_first(x) + (unsigned)i);
    if (argc > 2) x = never_run(x);
  }
  printf("%u\n", x);
}

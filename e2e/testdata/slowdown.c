// Six stages of equal work. With -DSLOWER=30, checksum does 30% more, which makes the program 5% slower.
#include <stdio.h>
#include <stdlib.h>

#ifndef SLOWER
#define SLOWER 0
#endif

// Requests differ in size, or the loop could keep step with the sampler.
static int size;

#define STAGE(name, factor, steps)                                       \
  __attribute__((noinline)) static unsigned long name(unsigned long x) { \
    for (int i = 0; i < size * (steps); i++) x = (x ^ x >> 29) * (factor); \
    return x;                                                            \
  }

STAGE(tokenize, 0x9e3779b97f4a7c15, 100)
STAGE(parse, 0xbf58476d1ce4e5b9, 100)
STAGE(look_up, 0x94d049bb133111eb, 100)
STAGE(compress, 0xff51afd7ed558ccd, 100)
STAGE(checksum, 0xc4ceb9fe1a85ec53, 100 + SLOWER)
STAGE(encode, 0x2545f4914f6cdd1d, 100)

__attribute__((noinline)) static unsigned long receive(unsigned long x) { return look_up(parse(tokenize(x))) + 1; }
__attribute__((noinline)) static unsigned long reply(unsigned long x) { return encode(checksum(compress(x))) + 1; }

int main(int argc, char **argv) {
  unsigned long x = 1;
  for (long requests = argc > 1 ? atol(argv[1]) : 1; requests > 0; requests--) {
    size = 50 + rand() % 101;
    x = reply(receive(x));
  }
  printf("%lx\n", x);
}

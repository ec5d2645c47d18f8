// Usage: driver FILE ROUNDS. Each round compresses the file once thoroughly and five times fast, and expands each result.
#include <stdio.h>
#include <stdlib.h>

#include "lz4.h"
#include "lz4hc.h"

enum { CAPACITY = 4 << 20, FAST_PASSES = 5, LEVEL = 6 };
static char text[CAPACITY], packed[CAPACITY], unpacked[CAPACITY];

int main(int argc, char **argv) {
  FILE *file = argc == 3 ? fopen(argv[1], "rb") : NULL;
  if (!file) return 2;
  int size = fread(text, 1, CAPACITY, file);
  long total = 0;
  for (int round = atoi(argv[2]); round > 0; round--) {
    for (int pass = 0; pass <= FAST_PASSES; pass++) {
      int packed_size = pass == 0 ? LZ4_compress_HC(text, packed, size, CAPACITY, LEVEL) : LZ4_compress_default(text, packed, size, CAPACITY);
      if (LZ4_decompress_safe(packed, unpacked, packed_size, CAPACITY) != size) return 1;
      total += packed_size;
    }
  }
  printf("%ld\n", total);
}

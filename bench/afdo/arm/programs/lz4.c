// Packs a file once tightly and five times quickly, and unpacks it each time.
#include "input.h"
#include "lz4hc.h"

static char packed[capacity], unpacked[capacity];

int main(int argc, char **argv) {
  int size = read_input(argv[1]), total = 0;
  for (int pass = 0; pass < 6 * atoi(argv[2]); pass++) {
    int length = pass % 6 ? LZ4_compress_default(input, packed, size, capacity) : LZ4_compress_HC(input, packed, size, capacity, 6);
    if (LZ4_decompress_safe(packed, unpacked, length, capacity) != size) return 1;
    total += length;
  }
  printf("%d\n", total);
  return memcmp(input, unpacked, size) != 0;
}

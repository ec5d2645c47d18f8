// Packs a file and unpacks it.
#include "bzlib.h"
#include "input.h"

static char packed[capacity], unpacked[capacity];

int main(int argc, char **argv) {
  unsigned size = read_input(argv[1]), total = 0;
  for (int rounds = atoi(argv[2]); rounds > 0; rounds--) {
    unsigned length = capacity, restored = capacity;
    if (BZ2_bzBuffToBuffCompress(packed, &length, input, size, 9, 0, 0) != BZ_OK) return 1;
    if (BZ2_bzBuffToBuffDecompress(unpacked, &restored, packed, length, 0, 0) != BZ_OK) return 1;
    total += length;
  }
  printf("%u\n", total);
  return memcmp(input, unpacked, size) != 0;
}

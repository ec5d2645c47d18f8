// Loops that compilers turn into vector code, a jump table and literals. Linked statically, it brings the C library along.
#include <stdint.h>
#include <stdio.h>

#define LOOPS(T)                                                                                   \
  void scale_##T(T *restrict a, T *b, T k, int n) { while (n--) a[n] += b[n] * k - 3; }            \
  T sum_##T(T *a, int n) { T s = 0; for (int i = 0; i < n; i++) s += a[i] * a[i]; return s; }      \
  void clamp_##T(T *restrict a, T *b, int n) { for (int i = 0; i < n; i++) a[i] = b[i] > 9 ? b[i] / 4 : -a[i]; } \
  void pairs_##T(int *restrict a, T *b, int n) { for (int i = 0; i < n; i++) a[i] = b[2 * i] - b[2 * i + 1]; }   \
  void narrow_##T(T *restrict a, int *b, int n) { for (int i = 0; i < n; i++) a[i] = b[i] >> 3; }

LOOPS(uint8_t)
LOOPS(int16_t)
LOOPS(uint32_t)
LOOPS(int64_t)
LOOPS(float)
LOOPS(double)

uint64_t bits(uint64_t a, uint64_t *b, int n) { return (a << n) ^ (~a & b[n]) ^ (b[3] >> n) ^ (b[1] & (b[1] - 1)) ^ (a >> 7 | a << 57); }

int count(int *p, int old) { return __sync_fetch_and_add(p, 2) + __sync_val_compare_and_swap(p, old, 1); }

int main(int argc, char **argv) {
  switch (argc) {
  case 1: return puts(argv[0]);
  case 2: return printf("%f", argc * 1.2345);
  case 3: return getchar();
  case 4: return 0x12345678;
  case 5: return putchar(argc);
  }
}

// A program with a function that is inlined twice, and a static one whose name other.c has too.
unsigned other(unsigned);

static inline __attribute__((always_inline)) unsigned mix(unsigned x) {
  for (int i = 0; i < 50; i++) x = x * 2654435761u ^ x >> 7;
  return x;
}

static __attribute__((noinline)) unsigned step(unsigned x) {
  for (int i = 0; i < 40; i++) x = x / 7 + x * x;
  return mix(x);
}

int main(int argc, char **argv) {
  unsigned x = argc;
  for (int i = 0; i < 600000; i++) {
    x = step(x + i);
    x = mix(other(x));
  }
  return x == 1 && !argv;
}

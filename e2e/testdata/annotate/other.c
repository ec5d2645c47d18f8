static __attribute__((noinline)) unsigned step(unsigned x) {
  for (int i = 0; i < 60; i++) x = x * x + (x >> 3);
  return x;
}

unsigned other(unsigned x) { return step(x) + 1; }

// Two functions of like size, which BOLT can put in each other's place. Only hot runs for long.
#include <time.h>

volatile long sink;

__attribute__((noinline)) void hot(int n) {
  for (int i = 0; i < n; i++) sink += i;
}

__attribute__((noinline)) void idle(int n) {
  for (int i = 0; i < n; i++) sink ^= i * 3000 + (sink >> 3);
}

int main(void) {
  idle(0);
  while (clock() < CLOCKS_PER_SEC / 4) hot(1000000);
}

// Keeps a CPU busy for some seconds of CPU time.
// A guest's clock counts instructions, and QEMU runs these far faster than real work.
#include <stdlib.h>
#include <time.h>

__attribute__((noinline)) static void spin(void) {
  for (int i = 0; i < 10000; i++) __asm__ volatile(".rept 200\nnop\n.endr");
}

static long long cpu_milliseconds(void) {
  struct timespec now;
  clock_gettime(CLOCK_PROCESS_CPUTIME_ID, &now);
  return now.tv_sec * 1000LL + now.tv_nsec / 1000000;
}

int main(int argc, char **argv) {
  if (argc != 2) return 2;
  while (cpu_milliseconds() < 1000 * atoll(argv[1])) spin();
  return 0;
}

// Usage: agent MILLISECONDS. Spends that much CPU time, with a secret on its stack.
#include <stdlib.h>
#include <string.h>
#include <time.h>
#include <unistd.h>

static volatile unsigned sink;

__attribute__((noinline)) void churn(volatile char *secret) {
  for (int i = 0; i < 100000; i++) sink += secret[i % 16];
}

int main(int argc, char **argv) {
  char secret[1024];
  // It is built here, so that the binary itself does not hold it.
  for (int i = 0; i < 1024; i++) secret[i] = "gtmsdq1,rdbqds,w"[i % 16] + 1;
  if (argc > 2) unlink(argv[0]);
  for (long end = atol(argv[1]) * (CLOCKS_PER_SEC / 1000); clock() < end;) churn(secret);
  return 0;
}

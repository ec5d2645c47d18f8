// Makes many short waits and a few long ones in one thread, in a fixed cycle, and prints the nanoseconds that each kind took.
#define _GNU_SOURCE
#include <pthread.h>
#include <stdio.h>
#include <time.h>
#include <unistd.h>

static int there[2], back[2];
static long long in_short, in_long;

static long long clock_nanos(clockid_t clock) {
  struct timespec t;
  clock_gettime(clock, &t);
  return t.tv_sec * 1000000000LL + t.tv_nsec;
}

static long long off_cpu(void) { return clock_nanos(CLOCK_MONOTONIC) - clock_nanos(CLOCK_THREAD_CPUTIME_ID); }

static void *echo(void *unused) {
  pthread_setname_np(pthread_self(), "echo");
  for (char ball; read(there[0], &ball, 1) == 1 && write(back[1], &ball, 1) == 1;) {}
  return unused;
}

__attribute__((noinline)) static void short_waits(void) {
  long long before = off_cpu();
  char ball = 0;
  for (int i = 0; i < 7 * 31 * 10 && write(there[1], &ball, 1) == 1 && read(back[0], &ball, 1) == 1; i++) {}
  in_short += off_cpu() - before;
}

__attribute__((noinline)) static void long_wait(void) {
  long long before = off_cpu();
  usleep(100000);
  in_long += off_cpu() - before;
}

int main(void) {
  if (pipe(there) || pipe(back) || pthread_create(&(pthread_t){0}, NULL, echo, NULL)) return 1;
  for (int i = 0; i < 15; i++) {
    short_waits();
    long_wait();
  }
  printf("%lld %lld\n", in_short, in_long);
}

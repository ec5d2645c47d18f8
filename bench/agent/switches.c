// Keeps every CPU busy with two threads that take turns, for about 100,000 context switches a second in all.
//
//   switches MILLISECONDS [WORK-NANOSECONDS]
//
// Less work in a turn reaches that rate on a host that has little CPU to spare.
#define _GNU_SOURCE
#include <pthread.h>
#include <sched.h>
#include <stdlib.h>
#include <time.h>
#include <unistd.h>

// A turn takes about this long beside its work.
enum { SWITCH_NANOS = 3000 };

struct player { int cpu, in, out; };
static long long work_nanos;

static long long now(void) {
  struct timespec t;
  clock_gettime(CLOCK_MONOTONIC, &t);
  return t.tv_sec * 1000000000LL + t.tv_nsec;
}

static void *play(void *argument) {
  struct player *p = argument;
  cpu_set_t cpus;
  CPU_ZERO(&cpus);
  CPU_SET(p->cpu, &cpus);
  sched_setaffinity(0, sizeof cpus, &cpus);
  // Without this a wake-up could preempt, and a turn would take two switches.
  sched_setscheduler(0, SCHED_BATCH, &(struct sched_param){0});
  for (char ball; read(p->in, &ball, 1) == 1;) {
    for (long long until = now() + work_nanos; now() < until;) {}
    if (write(p->out, &ball, 1) != 1) break;
  }
  return NULL;
}

int main(int argc, char **argv) {
  if (argc < 2) return 2;
  int cpus = sysconf(_SC_NPROCESSORS_ONLN);
  work_nanos = argc > 2 ? atoi(argv[2]) : cpus * 10000LL - SWITCH_NANOS;
  for (int cpu = 0; cpu < cpus; cpu++) {
    int there[2], back[2];
    struct player *pair = malloc(2 * sizeof *pair);
    if (!pair || pipe(there) || pipe(back) || write(there[1], "o", 1) != 1) return 1;
    pair[0] = (struct player){cpu, there[0], back[1]};
    pair[1] = (struct player){cpu, back[0], there[1]};
    for (int i = 0; i < 2; i++) pthread_create(&(pthread_t){0}, NULL, play, pair + i);
  }
  sleep(atoi(argv[1]) / 1000);
}

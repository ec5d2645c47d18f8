// Spins below one kind of frame that a stack copy alone does not get past. The argument chooses it.
#include <signal.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <time.h>

#define FUNCTION __attribute__((noipa)) void

static volatile long sink;
static volatile sig_atomic_t handled;

FUNCTION spin(void) {
  for (int i = 0; i < 2000000; i++) sink += i;
}

FUNCTION large(void) {
  volatile char buffer[65536];
  buffer[0] = 1;
  spin();
  sink += buffer[0];
}

FUNCTION deep(int levels) {
  volatile char buffer[400];
  buffer[0] = 1;
  if (levels > 1) deep(levels - 1); else spin();
  sink += buffer[0];
}

FUNCTION handler(int signal) {
  spin();
  handled = signal;
}

FUNCTION interrupted(void) {
  struct itimerspec soon = {.it_value.tv_nsec = 1000000};
  timer_t timer;
  handled = 0;
  timer_create(CLOCK_THREAD_CPUTIME_ID, NULL, &timer);
  timer_settime(timer, 0, &soon, NULL);
  while (!handled) continue;
  timer_delete(timer);
}

FUNCTION through(void (*trampoline)(void (*)(void))) {
  trampoline(spin);
  sink++;
}

int main(int argc, char **argv) {
  sigaltstack(&(stack_t){.ss_sp = malloc(1 << 16), .ss_size = 1 << 16}, NULL);
  sigaction(SIGALRM, &(struct sigaction){.sa_handler = handler, .sa_flags = SA_ONSTACK}, NULL);
  // sub $8, %rsp; call *%rdi; add $8, %rsp; ret
  static const char x86[] = "\x48\x83\xec\x08\xff\xd7\x48\x83\xc4\x08\xc3";
  void *trampoline = mmap(NULL, 4096, PROT_READ | PROT_WRITE | PROT_EXEC, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
  memcpy(trampoline, x86, sizeof x86);
  while (argc == 2 && clock() < CLOCKS_PER_SEC / 3) {
    if (!strcmp(argv[1], "large")) large();
    if (!strcmp(argv[1], "deep")) deep(100);
    if (!strcmp(argv[1], "signal")) interrupted();
    if (!strcmp(argv[1], "trampoline")) through(trampoline);
  }
}

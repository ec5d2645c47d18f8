#include "shared.h"

extern "C" __attribute__((cold)) int puts(const char*);
extern "C" [[noreturn]] void abort();

volatile unsigned sink;

namespace {
struct Private {
  __attribute__((always_inline)) void touch(unsigned x) { sink = sink * 7 + x; }
};
}  // namespace

namespace demo {
static inline __attribute__((always_inline)) void both(unsigned x) { sink = sink * 13 + x; }
void (*volatile pointer)(unsigned) = both;

__attribute__((noinline)) unsigned burn(unsigned n) {
  Mixer mixer(n);
  if (n == 12345) {
    puts("rare");
    abort();
  }
  auto twice = [&](unsigned x) __attribute__((always_inline)) { sink = sink + 2 * x; };
  twice(n);
  both(n);
  Private().touch(n);
  return fold(mixer, n);
}
}  // namespace demo

int main(int argc, char**) { return demo::burn(argc) + demo::other(argc); }

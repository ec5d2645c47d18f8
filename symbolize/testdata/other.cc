#include "shared.h"

__attribute__((noinline)) unsigned demo::other(unsigned n) {
  Mixer mixer(sink);
  return fold(mixer, n + 3);
}

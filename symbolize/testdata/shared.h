// Inlined into both units, so that dwz and LTO have something to share.
namespace demo {

struct Mixer {
  unsigned state;
  explicit Mixer(unsigned seed) : state(seed | 1) {}
  __attribute__((always_inline)) unsigned mix(unsigned x) { return state = state * 2654435761u ^ x >> 3; }
};

template <typename T> __attribute__((always_inline)) inline T fold(Mixer& mixer, T n) {
  T sum = 0;
  for (T i = 0; i < n; i++) sum += mixer.mix(i) + mixer.mix(sum);
  return sum;
}

unsigned other(unsigned n);

}  // namespace demo

extern volatile unsigned sink;

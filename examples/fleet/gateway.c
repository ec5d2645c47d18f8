// A sensor gateway: it receives packets, checks them, filters their readings
// and compresses a report. It uses no library, so its binary is all that a
// profile of it needs.
#include <stdint.h>

#define INLINE static inline __attribute__((always_inline))
#define FUNCTION __attribute__((noipa))

enum { ROUNDS = 1500, PACKETS = 8, READINGS = 32, WINDOW = 64 };
enum kind { TEMPERATURE, VIBRATION, POWER, KINDS };

struct packet {
  uint8_t kind;
  uint8_t size;
  uint8_t payload[3 * READINGS];
  uint32_t crc;
};

struct report {
  uint32_t size;
  uint8_t text[PACKETS * READINGS];
};

static uint32_t seed = 1;
static volatile uint32_t sent;

INLINE uint32_t next_random(void) {
  seed ^= seed << 13;
  seed ^= seed >> 17;
  return seed ^= seed << 5;
}

INLINE uint32_t crc_byte(uint32_t crc, uint8_t byte) {
  crc ^= byte;
  for (int bit = 0; bit < 8; bit++) crc = crc >> 1 ^ (0xedb88320 & -(crc & 1));
  return crc;
}

FUNCTION uint32_t crc32(const uint8_t *bytes, uint32_t size) {
  uint32_t crc = ~0u;
  for (uint32_t i = 0; i < size; i++) crc = crc_byte(crc, bytes[i]);
  return ~crc;
}

INLINE uint8_t *put_varint(uint8_t *out, uint32_t value) {
  for (; value >= 0x80; value >>= 7) *out++ = value | 0x80;
  *out++ = value;
  return out;
}

INLINE const uint8_t *get_varint(const uint8_t *in, int32_t *value) {
  *value = 0;
  for (int shift = 0;; shift += 7) {
    *value |= (*in & 0x7f) << shift;
    if (*in++ < 0x80) return in;
  }
}

// Stands in for the radio. Most packets are about vibration.
FUNCTION void receive_packet(struct packet *packet) {
  static const uint8_t kinds[] = {VIBRATION, VIBRATION, VIBRATION, VIBRATION, VIBRATION, VIBRATION, TEMPERATURE, POWER};
  uint8_t *out = packet->payload;
  packet->kind = kinds[next_random() & 7];
  for (int i = 0; i < READINGS; i++) out = put_varint(out, next_random() & 0x1ff);
  packet->size = out - packet->payload;
  packet->crc = crc32(packet->payload, packet->size);
}

FUNCTION int decode_packet(const struct packet *packet, int32_t *readings) {
  if (packet->kind >= KINDS || crc32(packet->payload, packet->size) != packet->crc) return 0;
  const uint8_t *in = packet->payload;
  for (int i = 0; i < READINGS; i++) in = get_varint(in, &readings[i]);
  return 1;
}

INLINE void swap(int32_t *a, int32_t *b) {
  int32_t kept = *a;
  *a = *b;
  *b = kept;
}

INLINE int partition(int32_t *values, int count) {
  int below = 0;
  for (int i = 0; i < count - 1; i++)
    if (values[i] < values[count - 1]) swap(&values[i], &values[below++]);
  swap(&values[below], &values[count - 1]);
  return below;
}

FUNCTION void sort_readings(int32_t *values, int count) {
  if (count < 2) return;
  int pivot = partition(values, count);
  sort_readings(values, pivot);
  sort_readings(values + pivot + 1, count - pivot - 1);
}

INLINE int32_t clamp(int32_t value, int32_t low, int32_t high) { return value < low ? low : value > high ? high : value; }

FUNCTION void drop_outliers(int32_t *readings) {
  sort_readings(readings, READINGS);
  for (int i = 0; i < READINGS; i++) readings[i] = clamp(readings[i], readings[4], readings[READINGS - 5]);
}

INLINE int32_t convolve(const int32_t *readings, int at) {
  static const int8_t taps[] = {1, 2, 4, 7, 10, 12, 14, 14, 14, 14, 12, 10, 7, 4, 2, 1};
  int32_t sum = 0;
  for (int i = 0; i < 16; i++) sum += taps[i] * readings[(at + i) & (READINGS - 1)];
  return sum >> 7;
}

FUNCTION void low_pass(int32_t *readings) {
  for (int i = 0; i < READINGS; i++) readings[i] = convolve(readings, i);
}

FUNCTION void accumulate(int32_t *readings) {
  for (int i = 1; i < READINGS; i++) readings[i] += readings[i - 1] >> 1;
}

static void (*const filters[KINDS])(int32_t *) = {[TEMPERATURE] = drop_outliers, [VIBRATION] = low_pass, [POWER] = accumulate};

FUNCTION void handle_packet(const struct packet *packet, struct report *report) {
  int32_t readings[READINGS];
  if (!decode_packet(packet, readings)) return;
  filters[packet->kind](readings);
  for (int i = 0; i < READINGS; i++) report->text[report->size++] = readings[i] >> 5;
}

FUNCTION void poll_sensors(struct report *report) {
  struct packet packet;
  for (int i = 0; i < PACKETS; i++) {
    receive_packet(&packet);
    handle_packet(&packet, report);
  }
}

INLINE uint32_t match_length(const uint8_t *a, const uint8_t *b, uint32_t limit) {
  uint32_t length = 0;
  while (length < limit && a[length] == b[length]) length++;
  return length;
}

FUNCTION uint32_t longest_match(const struct report *report, uint32_t at) {
  uint32_t best = 1;
  for (uint32_t from = at > WINDOW ? at - WINDOW : 0; from < at; from++) {
    uint32_t length = match_length(report->text + from, report->text + at, report->size - at);
    if (length > best) best = length;
  }
  return best;
}

FUNCTION uint32_t compress(const struct report *report, uint8_t *out) {
  uint32_t size = 0;
  for (uint32_t at = 0; at < report->size; at += out[size++]) out[size] = clamp(longest_match(report, at), 1, 255);
  return size;
}

FUNCTION void send_report(const struct report *report) {
  uint8_t packed[sizeof report->text];
  sent += crc32(packed, compress(report, packed));
}

FUNCTION int main(void) {
  struct report report;
  for (int round = 0; round < ROUNDS * SCALE; round++) {
    report.size = 0;
    poll_sensors(&report);
    send_report(&report);
  }
  return 0;
}

// The entry point calls main and exits with its result.
#define START(code) __asm__(".text\n.globl _start\n.type _start, %function\n" code "\n.size _start, . - _start")
#if defined(__x86_64__)
START("_start: .cfi_startproc\n.cfi_undefined rip\nxor %ebp, %ebp\ncall main\nmov %eax, %edi\nmov $231, %eax\nsyscall\n.cfi_endproc");
#elif defined(__aarch64__)
START("_start: .cfi_startproc\n.cfi_undefined x30\nmov x29, #0\nbl main\nmov x8, #94\nsvc #0\n.cfi_endproc");
#else
START(".thumb_func\n_start: .fnstart\n.cantunwind\n.cfi_startproc\n.cfi_undefined lr\nbl main\nmovs r7, #248\nsvc #0\n.cfi_endproc\n.fnend");
// ARM's unwind tables refer to these routines, which only exceptions would run.
void __aeabi_unwind_cpp_pr0(void) {}
void __aeabi_unwind_cpp_pr1(void) {}
#endif

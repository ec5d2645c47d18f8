// Each program takes a file, and how many times to work through it.
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

enum { capacity = 1 << 22 };
static char input[capacity];

static int read_input(const char *path) {
  FILE *file = fopen(path, "rb");
  if (!file) {
    perror(path);
    exit(1);
  }
  return fread(input, 1, capacity / 2, file);
}

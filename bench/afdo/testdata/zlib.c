/* Usage: zlib FILE ROUNDS. Compresses at two levels, and unpacks again. */
#include <stdio.h>
#include <stdlib.h>
#include "zlib.h"

static unsigned char text[1 << 22], packed[1 << 22], unpacked[1 << 22];

int main(int argc, char **argv)
{
	uLong size = fread(text, 1, sizeof text, fopen(argv[1], "rb")), sum = 0;
	for (int round = atoi(argv[2]); round--;)
		for (int level = 1; level <= 6; level += 5) {
			uLong packed_size = sizeof packed, unpacked_size = sizeof unpacked;
			if (compress2(packed, &packed_size, text, size, level) || uncompress(unpacked, &unpacked_size, packed, packed_size))
				return 1;
			sum += packed_size + unpacked_size;
		}
	printf("%lu\n", sum);
}

/* Usage: cjson FILE ROUNDS. Parses, copies, minifies and searches JSON. */
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include "cJSON.h"

static char text[1 << 22], minified[1 << 22];

int main(int argc, char **argv)
{
	size_t size = fread(text, 1, sizeof text - 1, fopen(argv[1], "rb")), sum = 0;
	for (int round = atoi(argv[2]); round--;) {
		cJSON *rows = cJSON_Parse(text), *copy = cJSON_Duplicate(rows, 1), *row;
		cJSON_Minify(memcpy(minified, text, size + 1));
		sum += strlen(minified) + cJSON_Compare(rows, copy, 0);
		cJSON_ArrayForEach(row, copy) {
			char *tags = cJSON_Print(cJSON_GetObjectItem(row, "tags"));
			sum += strlen(tags);
			free(tags);
		}
		cJSON_Delete(rows);
		cJSON_Delete(copy);
	}
	printf("%zu\n", sum);
}

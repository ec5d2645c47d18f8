/* Usage: yaml FILE ROUNDS. Parses YAML, of which JSON is a part, and writes it out again. */
#include <stdio.h>
#include <stdlib.h>
#include "yaml.h"

static unsigned char text[1 << 22], output[1 << 23];

int main(int argc, char **argv)
{
	size_t size = fread(text, 1, sizeof text, fopen(argv[1], "rb")), written = 0;
	for (int round = atoi(argv[2]); round--;) {
		yaml_parser_t parser;
		yaml_emitter_t emitter;
		yaml_event_t event;
		yaml_parser_initialize(&parser);
		yaml_parser_set_input_string(&parser, text, size);
		yaml_emitter_initialize(&emitter);
		yaml_emitter_set_output_string(&emitter, output, sizeof output, &written);
		for (int more = 1; more;) {
			if (!yaml_parser_parse(&parser, &event))
				return 1;
			more = event.type != YAML_STREAM_END_EVENT;
			if (!yaml_emitter_emit(&emitter, &event))
				return 1;
		}
		yaml_parser_delete(&parser);
		yaml_emitter_delete(&emitter);
	}
	printf("%zu\n", written);
}

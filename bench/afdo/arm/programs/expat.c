// Writes a file's lines and words as XML, and parses that.
#include "expat.h"
#include "input.h"

static char document[8 * capacity];
static unsigned checksum;

static int write_document(void) {
  char *end = stpcpy(document, "<file>");
  for (char *line = strtok(input, "\n"); line; line = strtok(NULL, "\n")) {
    int indent = strspn(line, "\t");
    const char *tag = line[indent] == '/' ? "comment" : "code";
    end += sprintf(end, "<%s indent='%c'>", tag, '0' + indent % 10);
    for (char *c = line + indent; *c; c++) {
      if (*c == '<' || *c == '>' || *c == '&') end = stpcpy(end, *c == '<' ? "&lt;" : *c == '>' ? "&gt;" : "&amp;");
      else if (*c >= ' ' && *c <= '~') *end++ = *c;
    }
    end += sprintf(end, "</%s>\n", tag);
  }
  return stpcpy(end, "</file>") - document;
}

static void on_element(void *data, const char *name, const char **attributes) { checksum += *name + (*attributes ? *attributes[1] : 0); }
static void on_text(void *data, const char *text, int length) { checksum = 31 * checksum + length; }

int main(int argc, char **argv) {
  read_input(argv[1]);
  int size = write_document();
  for (int pass = 0; pass < 10 * atoi(argv[2]); pass++) {
    XML_Parser parser = XML_ParserCreate(NULL);
    XML_SetHashSalt(parser, 1); // A random one would change the count from run to run.
    XML_SetStartElementHandler(parser, on_element);
    XML_SetCharacterDataHandler(parser, on_text);
    if (XML_Parse(parser, document, size, XML_TRUE) != XML_STATUS_OK) return 1;
    XML_ParserFree(parser);
  }
  printf("%u\n", checksum);
}

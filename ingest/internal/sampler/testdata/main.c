void toy_run(char **steps);

int main(int argc, char **argv) {
	toy_run(argv);
	return 0;
}

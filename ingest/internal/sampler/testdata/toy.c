// A runtime of one frame, whose name is in a variable that it exports.
#include <pthread.h>
#include <stdlib.h>
#include <string.h>
#include <sys/wait.h>
#include <time.h>
#include <unistd.h>

char toy_frame[64];

static void spin(const char *name) {
	strcpy(toy_frame, name);
	for (clock_t end = clock() + CLOCKS_PER_SEC / 5; clock() < end;)
		for (volatile int i = 0; i < 100000; i++) {}
}

static void *spin_alone(void *name) {
	spin(name);
	exit(0);
}

// Each argument is a step: "fork", "exec" with the rest, "sleep", "read" up to the end of the input,
// "leave" the next step to another thread, or a frame to be busy in.
void toy_run(char **steps) {
	for (char **step = steps + 1; *step; step++) {
		if (strcmp(*step, "fork") == 0) {
			if (fork() == 0) {
				spin("child");
				_exit(0);
			}
			wait(NULL);
		} else if (strcmp(*step, "exec") == 0) {
			execv("/proc/self/exe", step);
		} else if (strcmp(*step, "sleep") == 0) {
			strcpy(toy_frame, "asleep");
			usleep(300000);
		} else if (strcmp(*step, "leave") == 0) {
			pthread_t thread;
			pthread_create(&thread, NULL, spin_alone, step[1]);
			pthread_exit(NULL);
		} else if (strcmp(*step, "read") == 0) {
			for (char input[4096]; read(0, input, sizeof input) > 0;) {}
		} else {
			spin(*step);
		}
	}
}

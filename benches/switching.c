/* Two threads on one CPU hand a byte back and forth, with some work between.
 * Prints their context switches a second. Usage: switching STEPS SECONDS */
#define _GNU_SOURCE
#include "../tests/workloads/truth.h"
#include <pthread.h>
#include <sched.h>
#include <unistd.h>

static int there[2], back[2];
static unsigned long steps;

static void *answer(void *unused) {
    char byte;
    while (read(there[0], &byte, 1) == 1) {
        BURN(steps);
        if (write(back[1], &byte, 1) != 1) break;
    }
    return unused;
}

int main(int argc, char **argv) {
    cpu_set_t one;
    pthread_t other;
    CPU_ZERO(&one);
    CPU_SET(sched_getcpu(), &one);
    if (argc != 3 || pipe(there) || pipe(back) || sched_setaffinity(0, sizeof one, &one)) return 2;
    steps = strtoul(argv[1], NULL, 10);
    pthread_create(&other, NULL, answer, NULL);
    double start = wall_now(), seconds = atof(argv[2]), switches = 0;
    for (char byte = 0; wall_now() - start < seconds; switches += 2) {
        BURN(steps);
        if (write(there[1], &byte, 1) != 1 || read(back[0], &byte, 1) != 1) return 1;
    }
    printf("%.0f\n", switches / (wall_now() - start));
}

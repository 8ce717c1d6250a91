/* Spins at the end of a chain of distinct functions, 20 frames from the root in all.
 * Prints the time of its end, in seconds since 1970. Usage: chain SECONDS [IDLE_THREADS] */
#include "../tests/workloads/truth.h"
#include <pthread.h>
#include <unistd.h>

static volatile int returns;

static NOINLINE void link0(void) {
    BURN(100000);
    BURN(200000);
}

/* Two call sites each, so that there are many different stacks. */
#define LINK(this, next)                       \
    static NOINLINE void this(void) {          \
        volatile char frame[200];              \
        frame[0] = (char)rand();               \
        if (frame[0] & 15) next(), returns++;  \
        else next(), returns += frame[0];      \
    }

LINK(link1, link0) LINK(link2, link1) LINK(link3, link2) LINK(link4, link3) LINK(link5, link4)
LINK(link6, link5) LINK(link7, link6) LINK(link8, link7) LINK(link9, link8) LINK(link10, link9)
LINK(link11, link10) LINK(link12, link11) LINK(link13, link12) LINK(link14, link13)
LINK(link15, link14)

static void *idle(void *nothing) {
    pause();
    return nothing;
}

int main(int argc, char **argv) {
    double seconds = argc > 1 ? atof(argv[1]) : 1;
    pthread_t thread;
    for (int count = argc > 2 ? atoi(argv[2]) : 0; count > 0; count--) pthread_create(&thread, NULL, idle, NULL);
    while (cpu_now() < seconds) link15();
    printf("%.6f\n", seconds_on(CLOCK_REALTIME));
}

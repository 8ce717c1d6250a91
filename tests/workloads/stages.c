/* The main thread computes. Then one that was there all along does, then a new one, then a child. */
#include "truth.h"
#include <pthread.h>
#include <sys/resource.h>
#include <sys/wait.h>
#include <unistd.h>

static pthread_barrier_t turn;

#define STAGE(name, seconds)                                    \
    NOINLINE void *name(void *barrier) {                        \
        if (barrier) pthread_barrier_wait(barrier);             \
        double start = cpu_now();                               \
        BURN_FOR(seconds);                                      \
        printf("truth " #name " %.4f\n", cpu_now() - start);    \
        fflush(stdout);                                         \
        return NULL;                                            \
    }

STAGE(first, 1.5)
STAGE(old_thread, 0.6)
STAGE(new_thread, 0.6)
STAGE(child, 0.6)

int main(void) {
    double start = wall_now();
    pthread_t thread;
    pthread_barrier_init(&turn, NULL, 2);
    pthread_create(&thread, NULL, old_thread, &turn);
    first(NULL);
    double first_ended = wall_now() - start;
    pthread_barrier_wait(&turn);
    pthread_join(thread, NULL);
    pthread_create(&thread, NULL, new_thread, NULL);
    pthread_join(thread, NULL);
    if (fork() == 0) return child(NULL) != NULL;
    struct rusage used;
    wait3(NULL, 0, &used);
    double children = used.ru_utime.tv_sec + used.ru_stime.tv_sec + 1e-6 * (used.ru_utime.tv_usec + used.ru_stime.tv_usec);
    printf("truth first_ended %.4f\ntruth cpu %.4f\n", first_ended, seconds_on(CLOCK_PROCESS_CPUTIME_ID) + children);
}

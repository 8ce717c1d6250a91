/* The main thread computes. Then one that was there all along does, then a new one, then a child.
 * With an argument, brief threads follow the main one instead, and each touches 512 new pages. */
#include "truth.h"
#include <pthread.h>
#include <sys/mman.h>
#include <sys/resource.h>
#include <sys/wait.h>
#include <unistd.h>

static pthread_barrier_t turn;

#define STAGE(name, seconds)                                    \
    NOINLINE void *name(void *barrier) {                        \
        if (barrier) pthread_barrier_wait(barrier);             \
        Laps laps = {0};                                        \
        REPEAT_FOR(laps, seconds) BURN(1000000);                \
        printf("truth " #name " %.4f\n", laps.sum);             \
        fflush(stdout);                                         \
        return NULL;                                            \
    }

STAGE(first, 1.5)
STAGE(old_thread, 0.6)
STAGE(new_thread, 0.6)
STAGE(child, 0.6)

NOINLINE void *brief(void *unused) {
    char *pages = mmap(NULL, 512 << 12, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    madvise(pages, 512 << 12, MADV_NOHUGEPAGE);
    for (int page = 0; page < 512; page++) pages[page << 12] = 1;
    BURN_FOR(0.006);
    return unused;
}

int main(int argc, char **argv) {
    if (argc > 1 && argv[1]) {
        first(NULL);
        for (int count = 0; count < 100; count++) {
            pthread_t one;
            pthread_create(&one, NULL, brief, NULL);
            pthread_join(one, NULL);
        }
        return 0;
    }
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

/* Prints how many hardware breakpoints are free, some time after MPI_Init, for the main thread, for a
 * thread from before MPI_Init and for a new one. */
#include <linux/hw_breakpoint.h>
#include <linux/perf_event.h>
#include <mpi.h>
#include <pthread.h>
#include <stdio.h>
#include <sys/syscall.h>
#include <unistd.h>

static pthread_barrier_t settled;

static void *count_free(void *name) {
    struct perf_event_attr attr = {
        .type = PERF_TYPE_BREAKPOINT, .size = sizeof attr, .bp_type = HW_BREAKPOINT_X,
        .bp_addr = 0x1000, .bp_len = sizeof(long), .exclude_kernel = 1, .exclude_hv = 1,
    };
    int count = 0;
    while (count < 64 && syscall(SYS_perf_event_open, &attr, 0, -1, -1, 0) >= 0) count++;
    printf("truth %s %d\n", (char *)name, count);
    return NULL;
}

static void *count_later(void *name) {
    pthread_barrier_wait(&settled);
    return count_free(name);
}

int main(int argc, char **argv) {
    pthread_t old, new;
    pthread_barrier_init(&settled, NULL, 2);
    pthread_create(&old, NULL, count_later, "old");
    MPI_Init(&argc, &argv);
    usleep(500000);
    pthread_create(&new, NULL, count_free, "new");
    count_later("main");
    pthread_join(old, NULL);
    pthread_join(new, NULL);
    MPI_Finalize();
}

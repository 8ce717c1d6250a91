/* Each part computes for 0.3 s and makes 3,000 page faults, between calls of MPI_Pcontrol.
 * With any argument, the first call is left out. */
#include "truth.h"
#include <mpi.h>
#include <sys/mman.h>

#define PART(name) \
    NOINLINE void name(void) { \
        volatile char *pages = mmap(NULL, 3000L << 16, PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0); \
        madvise((char *)pages, 3000L << 16, MADV_NOHUGEPAGE); \
        BURN_FOR(0.15); \
        for (long i = 0; i < 3000; i++) pages[i << 16] = __LINE__; \
        BURN_FOR(0.15); \
    }

PART(before)
PART(wanted)
PART(second_phase)
PART(after)

int main(int argc, char **argv) {
    int rank;
    MPI_Init(&argc, &argv);
    MPI_Comm_rank(MPI_COMM_WORLD, &rank);
    double paused_at = argc == 1 ? cpu_now() : 0;
    if (argc == 1) MPI_Pcontrol(0);
    before();
    MPI_Pcontrol(1);
    double resumed_at = cpu_now();
    wanted();
    MPI_Pcontrol(2);
    second_phase();
    double measured = cpu_now() - resumed_at;
    MPI_Pcontrol(0);
    after();
    MPI_Finalize();
    printf("truth measured%d %f\ntruth paused%d %f\n", rank, measured, rank, cpu_now() - paused_at - measured);
}

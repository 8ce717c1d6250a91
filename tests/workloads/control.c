/* Each part takes 0.3 s of CPU time and 3,000 page faults, between calls of MPI_Pcontrol.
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
    MPI_Init(&argc, &argv);
    if (argc == 1) MPI_Pcontrol(0);
    before();
    MPI_Pcontrol(1);
    wanted();
    MPI_Pcontrol(2);
    second_phase();
    MPI_Pcontrol(0);
    after();
    MPI_Finalize();
}

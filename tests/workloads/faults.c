/* An exact count for each line that needs no hardware counters. Each worker makes 60,000 page faults
 * on one line and 20,000 on another, times one more than its number. Workers are the ranks with
 * -DRANKS, and the threads with -fopenmp. Each prints the kernel's own count of all its faults. */
#define _GNU_SOURCE
#include "truth.h"
#include <sys/mman.h>
#include <sys/resource.h>
#include <unistd.h>
#ifdef RANKS
#include <mpi.h>
#endif
#ifdef _OPENMP
#include <omp.h>
#endif

static char *fresh_pages(long bytes) {
    char *pages = mmap(NULL, bytes, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    madvise(pages, bytes, MADV_NOHUGEPAGE);
    return pages;
}

NOINLINE void touch_many(long count, long page) {
    volatile char *pages = fresh_pages(count * page);
    for (long i = 0; i < count; i++) pages[i * page] = 1; /* LINE touch_many */
    munmap((char *)pages, count * page);
}

NOINLINE void touch_few(long count, long page) {
    volatile char *pages = fresh_pages(count * page);
    for (long i = 0; i < count; i++) pages[i * page] = 2; /* LINE touch_few */
    munmap((char *)pages, count * page);
}

static void work(int number) {
    touch_many(60000 * (number + 1), sysconf(_SC_PAGESIZE));
    BURN(100000000);
    touch_few(20000 * (number + 1), sysconf(_SC_PAGESIZE));
    struct rusage usage;
    getrusage(RUSAGE_THREAD, &usage);
    printf("truth faults%d %ld\n", number, usage.ru_minflt + usage.ru_majflt);
}

int main(void) {
#if defined RANKS
    int rank;
    MPI_Init(NULL, NULL);
    MPI_Comm_rank(MPI_COMM_WORLD, &rank);
    work(rank);
    MPI_Finalize();
#elif defined _OPENMP
#pragma omp parallel
    work(omp_get_thread_num());
#else
    work(0);
#endif
}

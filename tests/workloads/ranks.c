/* Even and odd ranks have different hot lines, and the job ends in a way of the caller's choosing.
 * Each rank writes its process id to the file `ready.RANK` once it has worked for SECONDS.
 * Usage: ranks SECONDS [finish|abort|crash|assert|quit|fail|forever|spawn] */
#include "truth.h"
#include <mpi.h>
#include <signal.h>
#include <string.h>
#include <sys/resource.h>
#include <unistd.h>

NOINLINE void even_work(double seconds) { BURN_FOR(seconds); } /* LINE even */
NOINLINE void odd_work(double seconds) { BURN_FOR(seconds); } /* LINE odd */

static void announce(int rank) {
    char name[64], host[64] = "";
    struct rlimit files, locked;
    gethostname(host, sizeof host - 1);
    getrlimit(RLIMIT_NOFILE, &files);
    getrlimit(RLIMIT_MEMLOCK, &locked);
    printf("rank %d on %s with %lu files and %lu locked\n", rank, host, files.rlim_cur, locked.rlim_cur);
    fflush(stdout);
    snprintf(name, sizeof name, "ready.%d", rank);
    FILE *file = fopen(name, "w");
    if (file) fprintf(file, "%d\n", getpid()), fclose(file);
}

/* Waits without spinning, since the tests have more ranks than cores. */
static void meet(void) {
    MPI_Request request;
    int has_met = 0;
    MPI_Ibarrier(MPI_COMM_WORLD, &request);
    while (MPI_Test(&request, &has_met, MPI_STATUS_IGNORE), !has_met) usleep(2000);
}

int main(int argc, char **argv) {
    int rank;
    MPI_Comm other;
    const char *ending = argc > 2 ? argv[2] : "finish";
    MPI_Init(&argc, &argv);
    MPI_Comm_rank(MPI_COMM_WORLD, &rank);
    MPI_Comm_get_parent(&other);
    (rank % 2 ? odd_work : even_work)(argc > 1 ? atof(argv[1]) : 0.2);
    announce(rank);
    meet();
    if (!strcmp(ending, "spawn")) {
        char *arguments[] = {argv[1], NULL};
        MPI_Comm_spawn(argv[0], arguments, 2, MPI_INFO_NULL, 0, MPI_COMM_WORLD, &other, MPI_ERRCODES_IGNORE);
    } else if (strcmp(ending, "finish") && strcmp(ending, "fail")) {
        /* The last second may be lost, so the work has to be older than that. */
        sleep(1);
        if (rank == 1 && !strcmp(ending, "abort")) MPI_Abort(MPI_COMM_WORLD, 7);
        if (rank == 1 && !strcmp(ending, "crash")) signal(SIGSEGV, SIG_DFL), raise(SIGSEGV);
        if (rank == 1 && !strcmp(ending, "assert")) abort();
        if (rank == 1 && !strcmp(ending, "quit")) exit(3);
        sleep(140);
    }
    if (other != MPI_COMM_NULL) MPI_Comm_disconnect(&other);
    MPI_Finalize();
    return strcmp(ending, "fail") ? 0 : 3;
}

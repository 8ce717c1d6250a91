/* Sends messages in many ways, and counts them itself.
 * Usage: sending [recycling | halo WORK SECONDS | turns WORK SECONDS | large DOUBLES SECONDS | across STEP SECONDS]
 * Each rank prints "pair FROM TO MESSAGES BYTES" and "site LINE CALLS BYTES". */
#include "truth.h"
#include <mpi.h>
#include <string.h>
#include <unistd.h>

#define WORLD MPI_COMM_WORLD
#define MOST_RANKS 16
#define DOUBLES (1 << 19)

static double out[DOUBLES], in[DOUBLES];
static long pairs[MOST_RANKS][2], sites[400][2];
static MPI_Status statuses[2];
static int rank, size;

/* Stands on the line of its call. A collective call has no partner. */
static void note_at(int line, MPI_Comm comm, int to, long bytes) {
    MPI_Group own, world;
    sites[line][0]++, sites[line][1] += bytes;
    if (to < 0) return;
    if (comm != WORLD) {
        int local = to;
        MPI_Comm_group(comm, &own), MPI_Comm_group(WORLD, &world);
        MPI_Group_translate_ranks(own, 1, &local, world, &to);
        MPI_Group_free(&own), MPI_Group_free(&world);
    }
    pairs[to][0]++, pairs[to][1] += bytes;
}
#define NOTE(comm, to, bytes) note_at(__LINE__, comm, to, bytes)

static void ring(MPI_Comm comm, int *next, int *last) {
    int own, all;
    MPI_Comm_rank(comm, &own), MPI_Comm_size(comm, &all);
    *next = (own + 1) % all, *last = (own + all - 1) % all;
}

#if defined PERSISTENT
static void exchange(MPI_Comm comm, MPI_Datatype type, int bytes, int lasts) {
    static MPI_Request all[14], *both = all;
    int next, last;
    ring(comm, &next, &last);
    MPI_Recv_init(in, 3, type, last, 0, comm, both);
    MPI_Send_init(out, 3, type, next, 0, comm, both + 1);
    for (int round = 0; round < 10; round++) {
        MPI_Startall(2, both), NOTE(comm, next, 3 * bytes);
        MPI_Waitall(2, both, statuses);
        MPI_Start(both);
        MPI_Start(both + 1), NOTE(comm, next, 3 * bytes);
        MPI_Waitall(2, both, statuses);
    }
    if (lasts) both += 2;
    else MPI_Request_free(both), MPI_Request_free(both + 1);
}
#elif defined COLLECTIVE
static void exchange(MPI_Comm comm, MPI_Datatype type, int bytes, int lasts) {
    (void)lasts;
    int all, counts[MOST_RANKS], starts[MOST_RANKS];
    MPI_Comm_size(comm, &all);
    for (int other = 0; other < all; other++) counts[other] = 2, starts[other] = 2 * other;
    for (int round = 0; round < 3; round++) {
        MPI_Bcast(out, 5, type, 0, comm), NOTE(comm, -1, 5 * bytes);
        MPI_Alltoall(out, 2, type, in, 2, type, comm), NOTE(comm, -1, 2 * all * bytes);
        MPI_Alltoallv(out, counts, starts, type, in, counts, starts, type, comm), NOTE(comm, -1, 2 * all * bytes);
        MPI_Allgather(MPI_IN_PLACE, 0, MPI_DATATYPE_NULL, in, 4, type, comm), NOTE(comm, -1, 4 * bytes);
    }
}
#else
static void exchange(MPI_Comm comm, MPI_Datatype type, int bytes, int lasts) {
    MPI_Request both[2];
    int next, last;
    (void)lasts;
    ring(comm, &next, &last);
    for (int count = 0; count < 10; count++) {
        MPI_Irecv(in, count, type, last, 0, comm, both);
        MPI_Isend(out, count, type, next, 0, comm, both + 1), NOTE(comm, next, count * bytes);
        MPI_Waitall(2, both, statuses);
        MPI_Irecv(in, 100, MPI_INT, next, 1, comm, both);
        MPI_Send(out, 100, MPI_INT, last, 1, comm), NOTE(comm, last, 400);
        MPI_Wait(both, MPI_STATUS_IGNORE);
        MPI_Sendrecv(out, 2, type, next, 2, in, 2, type, last, 2, comm, MPI_STATUS_IGNORE), NOTE(comm, next, 2 * bytes);
        MPI_Send(out, 7, type, MPI_PROC_NULL, 1, comm);
    }
    MPI_Allreduce(out, in, 3, MPI_DOUBLE, MPI_SUM, comm), NOTE(comm, -1, 24);
}

/* Each step has four small messages and two large ones, and so many steps of computing. */
static void halo(long work, double seconds) {
    MPI_Request both[2];
    double until = wall_now() + seconds;
    for (int goes_on = 1; goes_on;) {
        BURN(work)
        for (int side = 0; side < 6; side++) {
            int count = side < 4 ? 100 : 4000;
            MPI_Irecv(in, count, MPI_DOUBLE, rank ^ 1, 0, WORLD, both);
            MPI_Isend(out, count, MPI_DOUBLE, rank ^ 1, 0, WORLD, both + 1), NOTE(WORLD, rank ^ 1, 8 * count); /* LINE halo */
            MPI_Waitall(2, both, statuses);
        }
        int wants = wall_now() < until;
        MPI_Allreduce(&wants, &goes_on, 1, MPI_INT, MPI_MIN, WORLD), NOTE(WORLD, -1, 4);
    }
}

/* Pairs of ranks take turns with so many doubles, and compute between. */
static void turns(int count, long work, double seconds) {
    double until = wall_now() + seconds;
    for (out[0] = 1; out[0];) {
        if (rank & 1) MPI_Recv(out, count, MPI_DOUBLE, rank ^ 1, 0, WORLD, MPI_STATUS_IGNORE);
        else out[0] = wall_now() < until;
        BURN(work)
        MPI_Send(out, count, MPI_DOUBLE, rank ^ 1, 0, WORLD), NOTE(WORLD, rank ^ 1, 8L * count); /* LINE turns */
        if (!(rank & 1)) MPI_Recv(in, count, MPI_DOUBLE, rank ^ 1, 0, WORLD, MPI_STATUS_IGNORE);
    }
}

/* Each rank swaps 1 MB at a time with the rank that is `step` away. */
static void across(double seconds, int step) {
    double until = wall_now() + seconds;
    do {
        out[0] = wall_now() < until;
        MPI_Sendrecv(out, 1 << 17, MPI_DOUBLE, rank ^ step, 0, in, 1 << 17, MPI_DOUBLE, rank ^ step, 0, WORLD, statuses);
    } while (out[0] && in[0]);
}
#endif

/* The world, halves of it, and orders of it that have and have no pattern. Unless they `last`, the handles are
 * freed at once and used again. */
static void through_communicators(int last) {
    const int colours[] = {0, rank % 2, rank / 2, 0, 0}, keys[] = {rank, rank, -rank, -rank, (rank * 3 % 4) ^ (rank / 2)};
    exchange(WORLD, MPI_DOUBLE, 8, last);
    exchange(WORLD, MPI_DOUBLE_INT, 12, last);
    for (int way = 0; way < 5; way++) {
        MPI_Comm comm;
        MPI_Datatype type;
        MPI_Comm_split(WORLD, colours[way], keys[way], &comm);
        MPI_Type_vector(way + 2, 3, 5, MPI_FLOAT, &type), MPI_Type_commit(&type);
        exchange(comm, type, (way + 2) * 12, last);
        if (!last) MPI_Type_free(&type), MPI_Comm_free(&comm);
    }
    usleep(last * 100000);
}

int main(int argc, char **argv) {
    MPI_Init(&argc, &argv);
    MPI_Comm_rank(WORLD, &rank), MPI_Comm_size(WORLD, &size);
    if (argc < 4) through_communicators(argc < 2);
#if !defined PERSISTENT && !defined COLLECTIVE
    else if (!strcmp(argv[1], "halo")) halo(atol(argv[2]), atof(argv[3]));
    else if (!strcmp(argv[1], "turns")) turns(1, atol(argv[2]), atof(argv[3]));
    else if (!strcmp(argv[1], "across")) across(atof(argv[3]), atoi(argv[2]));
    else turns(atoi(argv[2]), 0, atof(argv[3]));
#endif
    for (int to = 0; to < size; to++)
        if (pairs[to][0]) dprintf(1, "pair %d %d %ld %ld\n", rank, to, pairs[to][0], pairs[to][1]);
    for (int line = 0; line < 400; line++)
        if (sites[line][0]) dprintf(1, "site %d %ld %ld\n", line, sites[line][0], sites[line][1]);
    MPI_Finalize();
    return 0;
}

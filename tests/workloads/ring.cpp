// Ranks in a ring, of which rank 3 is late. It has a vectorised loop, growing memory, and long names that differ late.
#include <mpi.h>
#include <stdlib.h>
#include <string.h>

namespace physics_of_the_boundary_layer {
struct Sixteen {
    static const int passes = 16;
};
struct Eight {
    static const int passes = 8;
};
template <typename Real, typename Policy> struct StructuredGridRelaxation {
    __attribute__((noinline)) static void relax(Real *__restrict to, const Real *__restrict from, int count) {
        for (int pass = 0; pass < Policy::passes; pass++)
            for (int at = 0; at < count; at++) to[at] = to[at] * Real(0.5) + from[at]; // LINE vector
    }
};
} // namespace physics_of_the_boundary_layer
using namespace physics_of_the_boundary_layer;

static float field[1 << 15], edge[1 << 15];

__attribute__((noinline)) static double extra(double value) {
    for (int step = 0; step < 8000000; step++) value = value * 0.999 + 1; // LINE extra
    return value;
}

int main(int argc, char **argv) {
    int rank, size;
    MPI_Init(&argc, &argv);
    MPI_Comm_rank(MPI_COMM_WORLD, &rank);
    MPI_Comm_size(MPI_COMM_WORLD, &size);
    double value = 0, sum;
    static char *kept[150];
    for (int step = 0; step < 150; step++) {
        for (int turn = 0; turn < 8; turn++) {
            StructuredGridRelaxation<float, Sixteen>::relax(field, edge, 1 << 15);
            StructuredGridRelaxation<float, Eight>::relax(field, edge, (1 << 15) - argc);
        }
        if (rank == 3) value = extra(value);
        if (rank == 1 && (kept[step] = (char *)malloc(1 << 20))) memset(kept[step], 1, 1 << 20);
        MPI_Sendrecv(field, 256 * (rank + 1), MPI_FLOAT, (rank + 1) % size, 0, edge, 1 << 15, MPI_FLOAT,
                     (rank + size - 1) % size, 0, MPI_COMM_WORLD, MPI_STATUS_IGNORE);
        MPI_Allreduce(&value, &sum, 1, MPI_DOUBLE, MPI_SUM, MPI_COMM_WORLD);
    }
    MPI_Finalize();
    return kept[argc] && kept[argc][0] != 1;
}

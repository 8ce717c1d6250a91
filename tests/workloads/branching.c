/* Runs on a few hundred call paths in turn, until a file appears.
 * Usage: branching FILE */
#include "truth.h"
#include <unistd.h>

static volatile int returns;

static NOINLINE void descend(int depth, int way) {
    if (depth == 0) {
        BURN(5000);
    } else if (way & 1) {
        descend(depth - 1, way >> 1), returns++;
    } else {
        descend(depth - 1, way >> 1), returns += depth;
    }
}

int main(int argc, char **argv) {
    while (argc > 1 && access(argv[1], F_OK))
        for (int again = 0; again < 1000; again++) descend(8, rand());
}

/* Two OpenMP threads with one planted reason to wait, or one way to reach a region from two
 * callers, 3:1. All work is timed by the wall clock, except where the threads share a core.
 * Usage: team balanced|unequal|serial|critical|crowded|callers|nested|tasks */
#include "truth.h"
#include <omp.h>
#include <string.h>

#define STEPS 40
#define UNIT 0.01

static const char *mode;
static volatile int returns;
#define IS(name) (strcmp(mode, name) == 0)

NOINLINE void common(void) { BURN_WALL(UNIT); /* LINE common */ }
NOINLINE void extra(void) { BURN_WALL(2 * UNIT); /* LINE extra */ }
NOINLINE void fixed(void) { BURN_FOR(UNIT); }

NOINLINE void planted(void) {
#pragma omp parallel for
    for (int i = 0; i < 2; i++) {
        if (IS("crowded")) fixed();
        else if (!IS("critical")) common();
        if (IS("balanced")) common(), common();
        if (IS("unequal") && i == 1) extra();
        if (IS("critical")) {
#pragma omp critical
            extra();
        }
        returns += 1;
    }
    if (IS("serial")) extra();
    returns += 1;
}

NOINLINE void region(int units) {
    if (IS("tasks")) {
#pragma omp parallel
#pragma omp single
        for (int i = 0; i < 2 * units; i++) {
#pragma omp task
            common();
        }
    } else {
#pragma omp parallel num_threads(2)
        for (int i = 0; i < units; i++) common();
    }
    returns += 1;
}

NOINLINE void predictor(void) { region(3), returns += 1; }
NOINLINE void corrector(void) { region(1), returns += 2; }

NOINLINE void outer(void) {
#pragma omp parallel num_threads(2)
    {
        if (omp_get_thread_num() == 1) predictor(), corrector();
        returns += 1;
    }
    returns += 1;
}

int main(int argc, char **argv) {
    if (argc != 2) return 2;
    mode = argv[1];
    omp_set_max_active_levels(2);
    double start = wall_now();
    for (int step = 0; step < STEPS; step++) {
        if (IS("nested")) outer();
        else if (IS("callers") || IS("tasks")) predictor(), corrector();
        else planted();
    }
    if (IS("balanced")) printf("truth overran %.4f\n", wall_now() - start - STEPS * 3 * UNIT);
}

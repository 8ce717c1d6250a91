/* Loops of known kinds. Each runs for the same time, whatever the compiler makes of it. */
#include <math.h>

#include "truth.h"

enum { LENGTH = 1003, ROWS = 24 };

double a[LENGTH], b[LENGTH], c[LENGTH], grid[ROWS][LENGTH];
int places[LENGTH];
volatile int length = LENGTH, rows = ROWS;

NOINLINE void triad(int n, double *restrict to, const double *x, const double *y) {
    for (int i = 0; i < n; i++) /* LINE triad */
        to[i] = x[i] + 3.0 * y[i]; /* LINE triad_end */
}

NOINLINE void recurrence(int n) {
    for (int i = 1; i < n; i++) { /* LINE recurrence */
        double before = a[i - 1];
        a[i] = 0.5 * before + b[i]; /* LINE recurrence_end */
    }
}

NOINLINE void roots(int n) {
    for (int i = 0; i < n; i++) /* LINE roots */
        a[i] = sqrt(b[i]) / c[i]; /* LINE roots_end */
}

NOINLINE void calls(int n) {
    for (int i = 0; i < n; i++) /* LINE calls */
        a[i] = b[i] + cbrt(c[i]); /* LINE calls_end */
}

NOINLINE void gather(int n) {
    for (int i = 0; i < n; i++) /* LINE gather */
        a[i] = b[places[i]] * c[i]; /* LINE gather_end */
}

static inline __attribute__((always_inline)) void blend(int n, double *restrict row, double weight) {
    for (int i = 0; i < n; i++) /* LINE inner */
        row[i] = weight * row[i] + b[i]; /* LINE inner_end */
}

NOINLINE void nest(int n) {
    int count = rows;
    for (int row = 0; row < count; row++) { /* LINE outer */
        double weight = 1.0 / (row + 2);
        blend(n, grid[row], weight); /* LINE outer_end */
    }
}

/* So short that a vectoriser's remainder has much of the work. */
NOINLINE void brief(int n) {
    for (int i = 0; i < n; i++) /* LINE brief */
        a[i] = b[i] / c[i]; /* LINE brief_end */
}

#define TIMED(name, times, call) { \
    Laps laps = {0}; \
    REPEAT_FOR(laps, seconds) \
        for (int again = 0; again < (times); again++) call; \
    printf("truth %s %.4f\n", name, laps.sum); }

int main(int argc, char **argv) {
    double seconds = argc > 1 ? atof(argv[1]) : 0.1;
    for (int i = 0; i < LENGTH; i++) b[i] = 1 + i % 7, c[i] = 2 + i % 5, places[i] = i * 13 % LENGTH;
    TIMED("triad", 1000, triad(length, a, b, c))
    TIMED("recurrence", 200, recurrence(length))
    TIMED("roots", 200, roots(length))
    TIMED("calls", 20, calls(length))
    TIMED("gather", 500, gather(length))
    TIMED("inner", 40, nest(length))
    TIMED("brief", 50000, brief(length % 28))
    return a[1] < 0;
}

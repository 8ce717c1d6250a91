/* Nearly all its time is in OpenBLAS's assembly, which has no unwind information. */
#include "../truth.h"

enum { N = 200 };
static double a[N * N], b[N * N], c[N * N];

void dgemm_(const char *, const char *, const int *, const int *, const int *, const double *, const double *,
            const int *, const double *, const int *, const double *, double *, const int *);

int main(void) {
    const int n = N;
    const double one = 1;
    for (double until = cpu_now() + 0.1; cpu_now() < until;)
        dgemm_("N", "N", &n, &n, &n, &one, a, &n, b, &n, &one, c, &n);
}

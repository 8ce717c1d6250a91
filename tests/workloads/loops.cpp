/* Loops whose tests the compiler gives the line of something else. */
#include "truth.h"
#include <vector>

NOINLINE void scale(std::vector<double> &y, const std::vector<double> &x) {
    for (size_t i = 0; i < y.size(); i++) /* LINE scale */
        y[i] += 0.1 * x[i];
}

NOINLINE void divide(std::vector<double> &y, const std::vector<double> &x) {
    for (size_t i = 0; i < y.size(); i++) /* LINE divide */
        y[i] /= x[i];
}

NOINLINE void multiply(int n, double *__restrict c, const double *a, const double *b) {
    for (int i = 0; i < n; i++) /* LINE rows */
        for (int k = 0; k < n; k++) /* LINE terms */
            for (int j = 0; j < n; j++) /* LINE columns */
                c[i * n + j] += a[i * n + k] * b[k * n + j];
}

int main(int argc, char **) {
    int side = 100 + argc;
    std::vector<double> x(side * side, 1), y(x), z(x);
    while (cpu_now() < 0.1) scale(y, x);
    while (cpu_now() < 0.2) divide(y, x);
    while (cpu_now() < 0.4) multiply(side, z.data(), x.data(), y.data());
}

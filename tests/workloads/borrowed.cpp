// Nearly all of the time is in the headers of Eigen and of the standard library.
#include "truth.h"
#include <Eigen/Core>
#include <algorithm>
#include <map>
#include <numeric>
#include <vector>

static volatile double sink;

NOINLINE void relax(Eigen::ArrayXd &field, const Eigen::ArrayXd &source) {
    field = (field * field + source).sqrt() * 0.5; // LINE eigen
}

NOINLINE void multiply(Eigen::MatrixXd &product, const Eigen::MatrixXd &factor) {
    product.noalias() = factor * factor; // LINE product
}

NOINLINE void rank_values(const std::vector<double> &values, std::vector<double> &sorted) {
    std::partial_sort_copy(values.begin(), values.end(), sorted.begin(), sorted.end()); // LINE sort
}

NOINLINE void tally(std::map<long, long> &counts) {
    for (long key = 0; key < 20000; key++)
        counts[key * 7919 % 4096] += 1; // LINE map
}

NOINLINE void call_back(const std::vector<double> &values) {
    sink = std::accumulate(values.begin(), values.end(), 0.0, [](double sum, double value) { // LINE accumulate
        BURN(200) // LINE lambda
        return sum + value;
    });
}

template <class Work> void timed(const char *name, double seconds, Work work) {
    Laps laps = {0, 0};
    REPEAT_FOR(laps, seconds) work();
    printf("truth %s %.4f\n", name, laps.sum);
}

int main() {
    Eigen::ArrayXd field = Eigen::ArrayXd::Ones(200000), source = field;
    Eigen::MatrixXd factor = Eigen::MatrixXd::Random(160, 160), product = factor;
    std::vector<double> values(20000), sorted(10000);
    std::generate(values.begin(), values.end(), drand48);
    std::map<long, long> counts;
    timed("eigen", 0.35, [&] { relax(field, source); });
    timed("product", 0.2, [&] { multiply(product, factor); });
    timed("sort", 0.25, [&] { rank_values(values, sorted); });
    timed("map", 0.15, [&] { tally(counts); });
    timed("lambda", 0.15, [&] { call_back(values); });
}

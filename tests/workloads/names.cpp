// C++ as production codes write it: templates, overloads, internal linkage and a parallel region.
#include "truth.h"
#include <map>
#include <string>

namespace physics {
template <typename Cell> struct Grid {
    NOINLINE void sweep() { BURN_FOR(0.15); }
};

NOINLINE void scale(int) { BURN_FOR(0.1); }
NOINLINE void scale(double) { BURN_FOR(0.2); }

namespace {
inline __attribute__((always_inline)) void hidden() { BURN_FOR(0.1); }
} // namespace

NOINLINE void step() {
#pragma omp parallel num_threads(2) // LINE region
    {
        hidden();
    }
}
} // namespace physics

int main(int argc, char **) {
    physics::Grid<std::map<std::string, double>>().sweep();
    physics::scale(argc);
    physics::scale(0.5 * argc);
    physics::step();
    [argc]() NOINLINE { BURN_FOR(0.05 * argc); }();
    [argc]() NOINLINE { BURN_FOR(0.1 * argc); }();
}

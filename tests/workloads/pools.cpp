// Two threads without OpenMP, of which one waits for the other's `extra`.
// Usage: pools pthread|barrier|condition|tbb
#include "truth.h"
#include <barrier>
#include <condition_variable>
#include <functional>
#include <string>
#include <tbb/parallel_for.h>
#include <thread>

constexpr int STEPS = 20;
constexpr double UNIT = 0.01;

NOINLINE void common() { BURN_WALL(UNIT); }
NOINLINE void extra() { BURN_WALL(3 * UNIT); /* LINE extra */ }

// The main thread only waits for the two to end.
static void in_step(const std::function<void(int)> &meet) {
    auto work = [&](int thread) {
        for (int step = 0; step < STEPS; step++) {
            common();
            if (thread == 1) extra();
            meet(step);
        }
    };
    std::thread first(work, 0), second(work, 1);
    first.join();
    second.join();
}

int main(int argc, char **argv) {
    std::string kind = argc == 2 ? argv[1] : "";
    if (kind == "pthread") {
        pthread_barrier_t barrier;
        pthread_barrier_init(&barrier, nullptr, 2);
        in_step([&](int) { pthread_barrier_wait(&barrier); });
    } else if (kind == "barrier") {
        std::barrier barrier(2);
        in_step([&](int) { barrier.arrive_and_wait(); });
    } else if (kind == "condition") {
        std::mutex mutex;
        std::condition_variable changed;
        int arrivals = 0;
        in_step([&](int step) {
            std::unique_lock lock(mutex);
            arrivals++;
            changed.notify_all();
            changed.wait(lock, [&] { return arrivals >= 2 * (step + 1); });
        });
    } else if (kind == "tbb") {
        for (int step = 0; step < STEPS; step++) {
            tbb::parallel_for(0, 2, [](int) { common(); });
            extra();
        }
    } else {
        return 2;
    }
}

/* Sleeps far too brief to be seen each time, from two callers. */
#include "truth.h"
#include <unistd.h>

NOINLINE int long_naps(void) { return usleep(700) + 1; }
NOINLINE int short_naps(void) { return usleep(30) + 2; }

int main(void) {
    double in_long = 0, in_short = 0;
    while (in_long + in_short < 2) {
        double start = wall_now();
        long_naps();
        double middle = wall_now();
        for (int i = 0; i < 3; i++) short_naps();
        in_long += middle - start;
        in_short += wall_now() - middle;
    }
    printf("truth long_naps %.4f\ntruth short_naps %.4f\n", in_long, in_short);
}

/* Keeps exact time: each beat has a quarter of `brief` and three quarters of `rest`.
 * Usage: metronome BEATS_A_SECOND SECONDS */
#include "truth.h"

NOINLINE void brief(double until) { while (wall_now() < until) BURN(300) }
NOINLINE void rest(double until) { while (wall_now() < until) BURN(301) }

int main(int argc, char **argv) {
    if (argc != 3) return 2;
    double beat = 1 / atof(argv[1]), start = wall_now();
    for (int count = 0; count * beat < atof(argv[2]); count++) {
        brief(start + (count + 0.25) * beat);
        rest(start + (count + 1) * beat);
    }
}

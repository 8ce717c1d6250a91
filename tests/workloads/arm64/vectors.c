/* A frame that holds SVE vectors, so that its size depends on their length.
 * Usage: vectors [BYTES_IN_A_VECTOR] */
#include "../truth.h"
#include <arm_sve.h>
#include <sys/prctl.h>

static volatile double sum;

NOINLINE void spin(void) { BURN_FOR(0.1); }

NOINLINE void with_vectors(void) {
    svfloat64_t held = svdup_f64(sum);
    __asm__ volatile("" : : "r"(&held) : "memory");
    spin();
    sum = svaddv(svptrue_b64(), held);
}

NOINLINE void run_vectors(void) { with_vectors(), sum++; }

int main(int argc, char **argv) {
    if (argc > 1 && prctl(PR_SVE_SET_VL, atoi(argv[1])) < 0) return 2;
    run_vectors();
    printf("truth bytes %d\n", prctl(PR_SVE_GET_VL) & PR_SVE_VL_LEN_MASK);
}

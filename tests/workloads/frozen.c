/* The program of the profiles in tests/frozen. It deletes itself, so that the profile keeps a copy.
 * Usage: frozen ROUNDS NAPS */
#include "truth.h"
#include <string.h>
#include <unistd.h>

enum { LENGTH = 4096 };

static double a[LENGTH], b[LENGTH];

NOINLINE void scale(void) {
#pragma omp parallel for
    for (int i = 0; i < LENGTH; i++)
        for (int again = 0; again < 200; again++) a[i] = a[i] / 3 + b[i];
}

NOINLINE void add(void) {
    for (int again = 0; again < 200; again++)
        for (int i = 0; i < LENGTH; i++) b[i] += a[i] * again;
}

int main(int argc, char **argv) {
    if (argc < 3) return 2;
    char *fresh = malloc(8 << 20);
    if (!fresh) return 1;
    memset(fresh, argc, 8 << 20);
    for (int round = atoi(argv[1]); round > 0; round--) scale(), add();
    unlink(argv[0]);
    for (int nap = atoi(argv[2]); nap > 0; nap--) usleep(200000);
    int status = fresh[argc] != argc;
    free(fresh);
    return status;
}

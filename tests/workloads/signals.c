/* Prints how often a real-time signal, which the kernel never merges, came before the file `go`. */
#include <signal.h>
#include <stdio.h>
#include <unistd.h>

static volatile sig_atomic_t arrivals;

static void count(int number) { arrivals += number == SIGRTMIN; }

int main(void) {
    signal(SIGRTMIN, count);
    FILE *ready = fopen("ready", "w");
    if (!ready || fclose(ready)) return 2;
    while (!arrivals || access("go", F_OK)) usleep(10000);
    printf("%d\n", arrivals);
    return 0;
}

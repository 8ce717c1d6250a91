/* A program that changes its binding, on a host with at least 32 CPUs. Start it bound to one below 8.
 *   moving tour SECONDS thread|unseen|exec   each part computes on a CPU that none has used before
 *   moving churn SECONDS [CPU]               makes and joins threads, waits while there is a file
 *                                            named "hold", and then computes on another CPU */
#define _GNU_SOURCE
#include "truth.h"
#include <pthread.h>
#include <sched.h>
#include <string.h>
#include <sys/wait.h>
#include <unistd.h>

static double seconds;

#define PART(name) \
    NOINLINE void *name(void *unused) { \
        double start = cpu_now(); \
        while (cpu_now() - start < seconds) BURN(1000000) \
        printf("truth " #name " %f\n", cpu_now() - start); \
        fflush(stdout); \
        return unused; \
    }

PART(at_home)
PART(moved)
PART(pinned_thread)
PART(unseen_thread)
PART(unseen_process)
PART(after_exec)
PART(after_churn)

static cpu_set_t only(int cpu) {
    cpu_set_t set;
    CPU_ZERO(&set);
    CPU_SET(cpu, &set);
    return set;
}

static void bind_to(int cpu) {
    cpu_set_t set = only(cpu);
    if (sched_setaffinity(0, sizeof set, &set)) exit(1);
}

static void *nothing(void *unused) { return unused; }

static void tour(char **argv) {
    pthread_t thread;
    int home = sched_getcpu();
    if (!strcmp(argv[3], "thread")) {
        pthread_attr_t attributes;
        cpu_set_t set = only(11);
        at_home(NULL);
        pthread_attr_init(&attributes);
        pthread_attr_setaffinity_np(&attributes, sizeof set, &set);
        pthread_create(&thread, &attributes, pinned_thread, NULL);
        pthread_join(thread, NULL);
    } else if (!strcmp(argv[3], "unseen")) {
        /* The maker is back before anyone can have noticed that it left. */
        usleep(1000000);
        bind_to(12);
        pthread_create(&thread, NULL, unseen_thread, NULL);
        if (!fork()) {
            bind_to(13);
            exit(unseen_process(NULL) != NULL);
        }
        bind_to(home);
        pthread_join(thread, NULL);
        wait(NULL);
    } else if (!strcmp(argv[3], "exec")) {
        bind_to(14);
        moved(NULL);
        bind_to(15);
        execlp(argv[0], argv[0], "tour", argv[2], "last", NULL);
    } else {
        after_exec(NULL);
    }
}

static void churn(void) {
    long threads = 0;
    double start = wall_now();
    for (pthread_t thread; wall_now() - start < seconds; threads++) {
        pthread_create(&thread, NULL, nothing, NULL);
        pthread_join(thread, NULL);
    }
    printf("truth threads %ld\n", threads);
    fclose(fopen("churned", "w"));
    while (!access("hold", F_OK)) usleep(100000);
    bind_to(20);
    seconds /= 2;
    after_churn(NULL);
}

int main(int argc, char **argv) {
    seconds = atof(argv[2]);
    if (!strcmp(argv[1], "tour")) return tour(argv), 0;
    if (argc > 3) bind_to(atoi(argv[3]));
    churn();
}

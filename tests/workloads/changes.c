/* Processes that change, and CPU time that samples cannot see. Usage: changes CASE [COUNT] */
#include "truth.h"
#include <dlfcn.h>
#include <fcntl.h>
#include <pthread.h>
#include <string.h>
#include <sys/resource.h>
#include <sys/wait.h>
#include <unistd.h>

#define IN_CHILD 0.6

NOINLINE void in_parent(void) { BURN_FOR(0.3); }
NOINLINE void in_child(void) { BURN_FOR(IN_CHILD); }

/* Returns where the library was loaded. */
static NOINLINE void *use_plugin(const char *path, double seconds) {
    void *library = dlopen(path, RTLD_NOW);
    if (!library) exit(3);
    void *enter = dlsym(library, "enter");
    ((void (*)(double))enter)(seconds);
    dlclose(library);
    return enter;
}

static void *for_a_millisecond(void *unused) {
    while (cpu_now() < 0.001) BURN(40000);
    return unused;
}

static void *call_kernel(void *unused) {
    static char buffer[1 << 20];
    int zeros = open("/dev/zero", O_RDONLY);
    while (cpu_now() < 1 && read(zeros, buffer, sizeof buffer) > 0) {}
    printf("truth kernel_thread %.4f\n", cpu_now());
    return unused;
}

static void run_threads(int count, void *(*body)(void *)) {
    for (int i = 0; i < count; i++) {
        pthread_t thread;
        if (pthread_create(&thread, NULL, body, NULL)) exit(4);
        pthread_join(thread, NULL);
    }
}

int main(int argc, char **argv) {
    const char *name = argc > 1 ? argv[1] : "";
    int count = argc > 2 ? atoi(argv[2]) : 1;
    if (!strcmp(name, "fork")) {
        if (fork() == 0) in_child(), _exit(0);
        in_parent();
        wait(NULL);
    } else if (!strcmp(name, "swap")) {
        const void *first = use_plugin("./plugin_a.so", 0.3);
        printf("truth same_address %d\n", first == use_plugin("./plugin_b.so", 0.6));
    } else if (!strcmp(name, "cycles")) {
        for (int i = 0; i < count; i++) use_plugin(i % 2 ? "./plugin_a.so" : "./plugin_b.so", 1e-4);
    } else if (!strcmp(name, "threads")) {
        run_threads(count, for_a_millisecond);
    } else if (!strcmp(name, "kernel")) {
        run_threads(1, call_kernel);
        double start = cpu_now();
        in_child();
        printf("truth stalled %.4f\n", cpu_now() - start - IN_CHILD);
    } else {
        return 2;
    }
    struct rusage children;
    getrusage(RUSAGE_CHILDREN, &children);
    double in_children = (double)(children.ru_utime.tv_sec + children.ru_stime.tv_sec) +
                         (double)(children.ru_utime.tv_usec + children.ru_stime.tv_usec) * 1e-6;
    printf("truth cpu %.4f\n", seconds_on(CLOCK_PROCESS_CPUTIME_ID) + in_children);
}

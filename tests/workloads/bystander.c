/* Computes while its children end, and counts how often another thread is woken. Nothing should wake that one.
 * Usage: bystander CHILDREN */
#include "truth.h"
#include <pthread.h>
#include <sys/epoll.h>
#include <sys/wait.h>
#include <unistd.h>

static volatile int woken;

static void *stand_by(void *unused) {
    struct epoll_event event;
    for (int poller = epoll_create1(0); epoll_wait(poller, &event, 1, -1) < 0;) woken++;
    return unused;
}

int main(int argc, char **argv) {
    pthread_t thread;
    if (argc < 2 || pthread_create(&thread, NULL, stand_by, NULL)) return 2;
    for (int left = atoi(argv[1]); left; left--) {
        if (!fork()) usleep(2000), _exit(0);
        while (!waitpid(-1, NULL, WNOHANG)) BURN(20000)
    }
    printf("truth woken %d\n", woken);
}

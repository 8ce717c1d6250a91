/* Makes the system calls that a stop can cut short, between bits of work, and says each time that it notices anything.
 * Usage: undisturbed SECONDS */
#define _GNU_SOURCE
#include <errno.h>
#include <fcntl.h>
#include <pthread.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/epoll.h>
#include <sys/random.h>
#include <sys/socket.h>
#include <sys/uio.h>
#include <sys/wait.h>
#include <time.h>
#include <unistd.h>

#define BYTES (1 << 20)
#define CHECK(condition) ((condition) ? 0 : printf("noticed: %s (%s)\n", #condition, strerror(errno)))

static unsigned char sent[BYTES], scratch[BYTES];
static volatile sig_atomic_t handled;

static double now(void) {
    struct timespec time;
    clock_gettime(CLOCK_MONOTONIC, &time);
    return time.tv_sec + time.tv_nsec * 1e-9;
}

static void work(void) {
    for (double end = now() + 200e-6; now() < end;) {
    }
}

static void handle(int number) { handled += number == SIGRTMIN; }

static void *receive(void *end) {
    static unsigned char received[BYTES];
    for (ssize_t got; (got = recv(*(int *)end, received, BYTES, MSG_WAITALL));)
        CHECK(got == BYTES && !memcmp(received, sent, BYTES));
    return NULL;
}

static void *drain(void *end) {
    static unsigned char piece[1 << 16];
    size_t at = 0;
    for (ssize_t got; (got = read(*(int *)end, piece, BYTES - at < sizeof piece ? BYTES - at : sizeof piece)) > 0;) {
        CHECK(!memcmp(piece, sent + at, got));
        at = (at + got) % BYTES;
    }
    return NULL;
}

static void stop_a_child(void) {
    int status;
    pid_t child = fork();
    while (!child) work();
    work();
    CHECK(!kill(child, SIGSTOP) && waitpid(child, &status, WUNTRACED) == child && WIFSTOPPED(status));
    CHECK(!kill(child, SIGCONT) && waitpid(child, &status, WCONTINUED) == child && WIFCONTINUED(status));
    work();
    CHECK(!kill(child, SIGTERM) && waitpid(child, &status, 0) == child && WTERMSIG(status) == SIGTERM);
}

int main(int argc, char **argv) {
    int pipes[2], stream[2], silent[2], poller = epoll_create1(0), zero = open("/dev/zero", O_RDONLY);
    if (argc < 2 || pipe(pipes) || socketpair(AF_UNIX, SOCK_STREAM, 0, stream) || socketpair(AF_UNIX, SOCK_STREAM, 0, silent))
        return 2;
    setsockopt(silent[0], SOL_SOCKET, SO_RCVTIMEO, &(struct timeval){0, 100}, sizeof(struct timeval));
    for (int at = 0; at < BYTES; at++) sent[at] = at % 251;
    signal(SIGRTMIN, handle);
    sigset_t never;
    sigemptyset(&never);
    sigaddset(&never, SIGUSR1);
    pthread_t readers[2];
    pthread_create(&readers[0], NULL, drain, &pipes[0]);
    pthread_create(&readers[1], NULL, receive, &stream[0]);
    struct iovec halves[] = {{sent, BYTES / 2}, {sent + BYTES / 2, BYTES / 2}};
    struct epoll_event event;
    int rounds = 0;
    for (double end = now() + atof(argv[1]); now() < end; rounds++) {
        work();
        CHECK(epoll_wait(poller, &event, 1, 1) == 0);
        work();
        CHECK(sigtimedwait(&never, NULL, &(struct timespec){0, 1000}) == -1 && errno == EAGAIN);
        CHECK(nanosleep(&(struct timespec){0, 1000}, NULL) == 0);
        CHECK(rounds % 8 || (recv(silent[0], scratch, 1, 0) == -1 && errno == EAGAIN));
        CHECK(write(pipes[1], sent, BYTES) == BYTES);
        CHECK(writev(pipes[1], halves, 2) == BYTES);
        CHECK(send(stream[1], sent, BYTES, 0) == BYTES);
        CHECK(read(zero, scratch, BYTES) == BYTES);
        CHECK(getrandom(scratch, BYTES / 8, 0) == BYTES / 8);
        CHECK(!raise(SIGRTMIN) && handled == rounds + 1);
        if (rounds % 4 == 0) stop_a_child();
    }
    close(pipes[1]);
    close(stream[1]);
    pthread_join(readers[0], NULL);
    pthread_join(readers[1], NULL);
    printf("truth rounds %d\n", rounds);
}

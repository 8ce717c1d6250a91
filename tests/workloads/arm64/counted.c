/* Loops of a known number of instructions: 3:1 on two lines, and more on each later thread. */
#include "../truth.h"
#include <pthread.h>

#define THREADS 3
#define UNIT 20000000UL
/* Two instructions a step. */
#define LOOP(steps) { unsigned long left_ = (steps); __asm__ volatile("1: subs %0, %0, 1\n b.ne 1b" : "+r"(left_) : : "cc"); }

static void *run(void *argument) {
    unsigned long number = (unsigned long)argument, steps = UNIT * (number + 1);
    LOOP(3 * steps); /* LINE major */
    LOOP(steps); /* LINE minor */
    printf("truth instructions%lu %lu\n", number, 8 * steps);
    return NULL;
}

int main(void) {
    pthread_t threads[THREADS];
    for (unsigned long i = 1; i < THREADS; i++) pthread_create(&threads[i], NULL, run, (void *)i);
    run(NULL);
    for (int i = 1; i < THREADS; i++) pthread_join(threads[i], NULL);
}

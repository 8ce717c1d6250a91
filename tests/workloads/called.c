/* A library for script.py, whose functions tell which Python line has called them. */
#define SPIN(name) void name(int steps) { for (volatile int left = steps; left > 0; left--); }

SPIN(first)
SPIN(second)
SPIN(third)

int call_back(void (*function)(void)) {
    function();
    return 1;
}

// Goroutines that compute in Go, in C, and by reading the clock, which runs on the thread's own stack.
package main

// #include "truth.h"
// NOINLINE void burn_in_c(double seconds) { BURN_FOR(seconds) }
import "C"

import "time"

var sink uint64

//go:noinline
func burnInGo(steps int) {
	for word := uint64(1); steps > 0; steps-- {
		word = word*6364136223846793005 + 1
		sink = word
	}
}

//go:noinline
func inGo(done chan bool) {
	for start := time.Now(); time.Since(start) < 300*time.Millisecond; {
		burnInGo(100000)
	}
	done <- true
}

//go:noinline
func inC() {
	C.burn_in_c(0.4)
}

//go:noinline
func watchClock() {
	for start := time.Now(); time.Since(start) < 200*time.Millisecond; {
		sink++
	}
}

func main() {
	done := make(chan bool)
	go inGo(done)
	<-done
	inC()
	watchClock()
}

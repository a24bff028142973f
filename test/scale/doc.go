// Package scale puts the outbox into shapes in which one party's work could become everyone's
// cost. Each runs at its size and at a tenth of it. The tests count statements, buffers and WAL,
// and the benchmarks time the same shapes. Run them with "make test-costs" and "make bench-scale".
package scale

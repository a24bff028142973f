// Package model drives the real SQL with seeded random steps, beside a reference model that
// objects to whatever breaks a promise. Run it with "make test-model": see docs/model-test.md.
//
// The files named ref_* are the model, and do no I/O. Those named step_* act on the database as
// applications, workers and operators do, and tell the model what it answered.
package model

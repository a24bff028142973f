// Package upgrade tests a rolling upgrade from the released commit. Run it with
// "make test-upgrade".
package upgrade

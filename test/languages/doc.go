// Package languages runs the examples in Python and Node against consumers in Go. That needs the
// build tag "languages" and their packages: run scripts/languages.sh.
package languages

// Package orms tests the recipes of docs/orms.md. Each of its directories has one library's.
package orms

// Package ent is generated from the directory schema, except for this file and sqltx.go.
package ent

//go:generate go tool ent generate ./schema
//go:generate rm -r enttest hook runtime

// Package recipes has the code of docs/recipes.md, as tests.
package recipes

#!/bin/sh
# Fails if the working tree's Go API breaks a program written against the given revision.
set -eu

apidiff=golang.org/x/exp/cmd/apidiff@v0.0.0-20261121134650-e1094eeca1b5
module=$(go list -m)
work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT

git rev-parse --verify --quiet "$1^{commit}" >/dev/null || { echo "compat: $1 is not a git revision" >&2 && exit 2; }
mkdir "$work/old"
git archive "$1" | tar -x -C "$work/old"
GOBIN=$work go install "$apidiff"
(cd "$work/old" && "$work/apidiff" -m -w "$work/old.api" "$module")
"$work/apidiff" -m -incompatible "$work/old.api" "$module" >"$work/report" 2>"$work/log" || { cat "$work/log" >&2 && exit 1; }

if [ -s "$work/report" ]; then
	echo "These changes break programs written against $1:" >&2
	cat "$work/report" >&2
	exit 1
fi
echo "The Go API is compatible with $1."

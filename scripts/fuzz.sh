#!/bin/sh
# Runs every fuzz target in turn, each for the given time. They need no server and no network.
#
#   scripts/fuzz.sh 5m                      all of them
#   scripts/fuzz.sh 30s cron -parallel 1    those whose "directory name" matches, with flags for go test
#
# An input that fails is written to the package's testdata/fuzz, where go test then finds it.
set -eu
cd "$(dirname "$0")/.."

[ $# -ge 1 ] || { echo "usage: $0 TIME [PATTERN [go test flags]], as in $0 5m" >&2 && exit 2; }
time=$1 pattern=${2:-.}
shift $(($# < 2 ? 1 : 2))

targets=$(find . -name '.?*' -prune -o -name '*_test.go' -exec grep -H '^func Fuzz' {} + |
	sed -E 's|/[^/]*\.go:func (Fuzz[A-Za-z0-9_]*).*| \1|' | sort | grep -E -- "$pattern") ||
	{ echo "fuzz: no target matches $pattern" >&2 && exit 2; }

failed=
while read -r directory name; do
	echo "=== $directory $name"
	# By default, shortening one new input may take a minute of the time.
	go test -C "$directory" -run '^$' -fuzz "^$name\$" -fuzztime "$time" -fuzzminimizetime 200x "$@" </dev/null ||
		failed="$failed $directory:$name"
done <<END
$targets
END

[ -z "$failed" ] || { echo "fuzz: failed:$failed" >&2 && exit 1; }

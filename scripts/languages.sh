#!/bin/sh
# Installs the packages of examples/python and examples/node into .cache, and tests those examples.
# Its arguments go to go test.
set -eu
cd "$(dirname "$0")/.."
cache=$PWD/.cache/languages

fail() { echo "languages: $1" >&2 && exit 1; }
python3 -c 'import sys; sys.exit(sys.version_info < (3, 11))' 2>/dev/null || fail "the examples need Python 3.11 or later, as python3"
node -e 'process.exit(parseInt(process.versions.node) < 18 ? 1 : 0)' 2>/dev/null || fail "the examples need Node.js 18 or later, as node"
command -v npm >/dev/null || fail "the examples need npm"

if ! cmp -s examples/python/requirements.txt "$cache/python/requirements.txt" || ! "$cache/python/bin/python" -c 'import psycopg' 2>/dev/null; then
	python3 -m venv --clear "$cache/python" || fail "python3 cannot make a virtual environment: on Debian, install python3-venv"
	"$cache/python/bin/python" -m pip install --quiet --disable-pip-version-check --requirement examples/python/requirements.txt
	cp examples/python/requirements.txt "$cache/python"
fi

mkdir -p "$cache/node"
cp examples/node/package.json examples/node/package-lock.json "$cache/node"
(cd "$cache/node" && npm ci --ignore-scripts --no-audit --no-fund --no-update-notifier --loglevel error)

exec go test -C test -tags languages -count=1 "$@" ./languages

#!/bin/sh
# Checks that HEAD can be used from outside the checkout: by "go install" and "go get" from
# its git URL, and from the source archive of "make dist".
set -eu

repository=$(git rev-parse --show-toplevel)
commit=$(git rev-parse HEAD)
module=$(go list -m)
work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT

if grep -q '^replace' go.mod; then
	echo "go.mod has a replace directive, which go install refuses" >&2
	exit 1
fi

# A bare copy with HEAD on a branch stands in for the module's host.
git init --quiet --bare --initial-branch=main "$work/host.git"
git -C "$work/host.git" fetch --quiet --update-shallow "$repository" HEAD:main
export GOPRIVATE="$module" GIT_ALLOW_PROTOCOL=file
export GIT_CONFIG_COUNT=1 GIT_CONFIG_KEY_0="url.file://$work/host.git.insteadOf" GIT_CONFIG_VALUE_0="https://$module"

mkdir "$work/app"
cp examples/quickstart/main.go "$work/app"
scripts/dist.sh check >/dev/null
mv dist/outbox-check.tar.gz "$work"
cd "$work"

GOBIN=$work/from-git go install "$module/cmd/outbox@$commit"
from-git/outbox --version

(cd app && go mod init example.com/app && go get "$module@$commit" && go mod tidy && go build ./...)

tar -xzf outbox-check.tar.gz
GOBIN=$work/from-archive go install -C outbox-check ./cmd/outbox
from-archive/outbox migrate --help >/dev/null
echo "go install, go get and the source archive work."

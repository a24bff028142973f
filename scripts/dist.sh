#!/bin/sh
# Usage: dist.sh VERSION [OS/ARCH...]
# Packs HEAD's source into dist/, and builds the command from that archive for each platform.
set -eu

version=$1
shift
name=outbox-$version
dist=$PWD/dist
work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT

mkdir -p "$dist"
git archive --prefix="$name/" --output="$dist/$name.tar.gz" HEAD
tar -xzf "$dist/$name.tar.gz" -C "$work"
echo "dist/$name.tar.gz"

for platform; do
	target=$name-${platform%/*}-${platform#*/}
	mkdir "$work/$target"
	cp "$work/$name/LICENSE" "$work/$target"
	CGO_ENABLED=0 GOOS=${platform%/*} GOARCH=${platform#*/} \
		go build -C "$work/$name" -trimpath -ldflags "-s -w -X main.version=$version" -o "$work/$target/" ./cmd/outbox
	tar -czf "$dist/$target.tar.gz" -C "$work" "$target"
	echo "dist/$target.tar.gz"
done

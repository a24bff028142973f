#!/bin/sh
# Makes sure that the named programs (postgres, redis, pgbouncer, chromium, openssl, maven) are
# installed, using the system's package manager. On Debian, a user who cannot become root gets
# the packages unpacked into .cache/servers, which the Makefile puts on PATH.
set -eu

cache=$(cd "$(dirname "$0")/.." && pwd)/.cache/servers
PATH=$PATH:/usr/sbin:$cache/bin

has() {
	for program; do
		command -v "$program" >/dev/null && return
	done
	return 1
}

# The places are those that internal/testkit/localserver searches.
installed() {
	case $1 in
	postgres)
		[ -n "${PG_BIN:-}" ] || has initdb /usr/lib/postgresql/*/bin/initdb /usr/pgsql-*/bin/initdb \
			/opt/homebrew/opt/postgresql*/bin/initdb /usr/local/opt/postgresql*/bin/initdb ;;
	redis) has redis-server ;;
	pgbouncer) has pgbouncer ;;
	maven) has mvn && has javac ;;
	openssl) openssl version 2>/dev/null | grep -q '^OpenSSL' ;; # macOS has LibreSSL under this name
	chromium) has chromium chromium-browser google-chrome "/Applications/Google Chrome.app/Contents/MacOS/Google Chrome" ;;
	*) echo "servers.sh: unknown server $1" >&2 && exit 2 ;;
	esac
}

package() {
	case $1:$2 in
	apt-get:postgres) echo postgresql ;;
	apt-get:redis) echo redis-server ;;
	apt-get:maven) echo maven default-jdk-headless ;;
	dnf:postgres) echo postgresql-server ;;
	brew:postgres) echo postgresql@18 ;;
	brew:chromium) echo google-chrome ;;
	*) echo "$2" ;;
	esac
}

as_root() {
	if [ "$(id -u)" = 0 ]; then "$@"; else sudo "$@"; fi
}

can_be_root() {
	[ "$(id -u)" = 0 ] || { has sudo && { sudo -n true 2>/dev/null || { [ -t 0 ] && sudo -v; }; }; }
}

own_apt() {
	apt-get -qq -o Debug::NoLocking=1 -o "Dir::State::lists=$cache/lists" -o "Dir::Cache=$cache" -o Dir::Cache::archives=archives "$@"
}

unpack() {
	mkdir -p "$cache/lists/partial" "$cache/archives/partial" "$cache/bin"
	own_apt update
	own_apt install --download-only --no-install-recommends "$@"
	for deb in "$cache"/archives/*.deb; do
		dpkg-deb --extract "$deb" "$cache/root"
	done
	libraries=$(find "$cache/root" -name 'lib*.so*' -path '*-linux-gnu*' -exec dirname {} + | sort -u | paste -sd: -)
	for program in "$cache"/root/usr/lib/postgresql/*/bin/* "$cache"/root/usr/bin/redis-server "$cache"/root/usr/bin/openssl \
		"$cache"/root/usr/sbin/pgbouncer "$cache"/root/usr/lib/chromium/chromium; do
		[ -x "$program" ] || continue
		wrapper=$cache/bin/$(basename "$program")
		printf '#!/bin/sh\nLD_LIBRARY_PATH="%s" exec "%s" "$@"\n' "$libraries" "$program" >"$wrapper"
		chmod +x "$wrapper"
	done
}

missing=
for server; do
	installed "$server" || missing="$missing $server"
done
[ -n "$missing" ] || exit 0

for manager in apt-get dnf brew none; do
	has "$manager" && break
done
set --
for server in $missing; do
	# shellcheck disable=SC2046 # some need two packages
	set -- "$@" $(package "$manager" "$server")
done
echo "Installing: $*" >&2

if [ "$manager" = brew ]; then
	brew install "$@"
elif [ "$manager" = apt-get ] && can_be_root; then
	as_root apt-get update -qq
	as_root env DEBIAN_FRONTEND=noninteractive apt-get install -qq --no-install-recommends "$@" >/dev/null
elif [ "$manager" = apt-get ] && [ "${missing#* maven}" = "$missing" ]; then # Java does not run from elsewhere
	unpack "$@"
elif [ "$manager" = dnf ] && can_be_root; then
	as_root dnf install -y "$@"
else
	echo "Cannot install$missing here: that needs brew, or apt-get or dnf as root. Install them, and put them on PATH." >&2
	exit 1
fi

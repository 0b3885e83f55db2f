#!/usr/bin/env bash
# Runs the behaviour tests on each topology, and the integration tests, on every
# supported server.
#
# Usage: integration/matrix.sh [redis-6.2 | redis-7.0 | redis-8 | valkey-9]...
#
# redis-7.0 is the redis-server on PATH, which Debian 12 provides. micromamba
# installs the others from conda-forge into $DISTLOCK_SERVERS, by default in the
# user's cache directory.
set -euo pipefail
cd "$(dirname "$0")/.."

cache=${DISTLOCK_SERVERS:-${XDG_CACHE_HOME:-$HOME/.cache}/distlock/servers}

die() {
	echo "matrix.sh: $*" >&2
	exit 2
}

# conda_server PACKAGE VERSION prints the path of that server, installed if need be.
conda_server() {
	local dir=$cache/$1-$2
	if [[ ! -x $dir/bin/$1 ]]; then
		command -v micromamba >/dev/null || die "micromamba is not on PATH; it is needed to install $1 $2 from conda-forge"
		micromamba create -q -y -p "$dir" -c conda-forge "$1=$2" >&2 || die "could not install $1 $2"
	fi
	echo "$dir/bin/$1"
}

server() {
	case $1 in
	redis-6.2) conda_server redis-server 6.2.6 ;;
	redis-7.0) command -v redis-server || die "redis-server is not on PATH; install Debian's redis-server package" ;;
	redis-8) conda_server redis-server 8.8.0 ;;
	valkey-9) conda_server valkey-server 9.1.0 ;;
	*) die "unknown server '$1'; use redis-6.2, redis-7.0, redis-8 or valkey-9" ;;
	esac
}

(($#)) || set -- redis-6.2 redis-7.0 redis-8 valkey-9

# Everything is installed first, so that a missing server shows at once.
binaries=()
for name; do
	binaries+=("$(server "$name")")
done

export CI=true # a test that finds no server fails instead of skipping
failed=()
for binary in "${binaries[@]}"; do
	export DISTLOCK_SERVER=$binary
	"$binary" --version
	for topology in standalone sentinel cluster; do
		echo "== $1 $topology"
		DISTLOCK_TOPOLOGY=$topology go test -count=1 . || failed+=("$1/$topology")
	done
	echo "== $1 integration"
	go test -count=1 ./integration || failed+=("$1/integration")
	shift
done

if ((${#failed[@]})); then
	echo "FAILED: ${failed[*]}" >&2
	exit 1
fi
echo "All passed in $SECONDS s."

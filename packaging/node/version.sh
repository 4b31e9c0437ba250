#!/bin/bash
# Prints the checkout's version. After the tag vX.Y.Z it is a pre-release of the next.
set -euo pipefail
cd "$(dirname "$0")"

if ! commit=$(git describe --always --dirty=.dirty --exclude '*' 2>/dev/null); then
	echo 0.0.0-devel
	exit
fi
tag=$(git describe --tags --abbrev=0 --match 'v[0-9]*.[0-9]*.[0-9]*' --exclude '*-*' 2>/dev/null || true)
since=$(git rev-list --count "${tag:+$tag..}HEAD")
IFS=. read -r major minor patch <<<"${tag:-v0.1.-1}"
if [ "$since" = 0 ] && [[ $commit != *.dirty ]]; then
	echo "${tag#v}"
else
	echo "${major#v}.$minor.$((patch + 1))-$since.g$commit"
fi

#!/bin/bash
# What "make demo" runs in dom0 around its Python program: "on" gives the example's template its
# standby pods, and "off" takes them away again.
set -euo pipefail
cd "$(dirname "$0")/agent"

running() { crictl ps -q --name '^sandbox$' | wc -l; }

if [ "$1" = off ]; then
	edera template rm fresh
	sed '/^  standby:/d' template.yaml | edera template apply -f - >/dev/null
	until [ -z "$(crictl pods -q --name '^standby-')" ]; do sleep 2; done
	exit
fi
printf '\n== A template keeps three standby pods ready\n'
edera template apply -f template.yaml -f fresh.yaml
until [ "$(running)" -ge 3 ]; do sleep 5; done
edera ls

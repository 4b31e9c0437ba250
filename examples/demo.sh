#!/bin/bash
# What "make demo" runs in dom0 of the dev node. With "keep", the forked pods stay.
set -euo pipefail
cd "$(dirname "$0")"

heading() { printf '\n== %s\n' "$*"; }
show() {
	echo "\$ $*" >&2
	"$@"
}

timed() {
	local start=$SECONDS
	show "$@"
	echo "(took $((SECONDS - start)) s)" >&2
}
address() { crictl inspectp -o go-template --template '{{.status.network.ip}}' "$1"; }
fetch() { curl -fsS --retry 100 --retry-delay 1 --retry-connrefused "$1" 2>/dev/null; }
visit() { fetch "http://$(address "$1"):8080/$2"; }

# remove NAME removes the pods whose names begin with NAME.
remove() { crictl pods -q --name "^$1" | xargs -r crictl rmp -f >/dev/null; }

remove '(hello|counter)'

heading "A pod of two containers, in a Xen domain of its own"
pod=$(show crictl runp --runtime edera hello/pod.yaml)
for name in server writer; do
	container=$(show crictl create "${pod:0:13}" hello/$name.yaml hello/pod.yaml)
	show crictl start "${container:0:13}" >/dev/null
done
show xl list
show edera ls

heading "It has its own kernel"
echo "dom0: $(uname -r)"
echo "pod:  $(show crictl exec "${container:0:13}" uname -r)"

heading "One container serves what the other has written to their /dev/shm"
show fetch "http://$(address "$pod"):8080/"
remove hello

heading "A Python process warms up, with a heap of 32 MiB"
parent=$(show crictl runp --runtime edera counter/pod.yaml)
echo "(the first use of the image converts its 200 MiB to EROFS, which takes the emulator about two minutes)"
container=$(show crictl create "${parent:0:13}" counter/python.yaml counter/pod.yaml)
crictl start "$container" >/dev/null
visit "$parent" warm
visit "$parent" warmer

heading "It is forked two ways"
children=$(timed edera fork counter --count 2)
read -rd '' first second <<<"$children" || true

heading "Each child goes on from the same count, with its own address and its own writes"
visit "$first" red
visit "$second" green
visit "$parent" parent
show edera ls

heading "One child is suspended, which frees all of its memory, and resumed"
timed edera suspend "${first:0:13}"
show edera snapshot ls
show xl list
first=$(timed edera resume "${first:0:13}")
visit "$first" resumed

if [ "${1:-}" != keep ]; then
	heading "Removing the pods"
	remove counter
	show xl list
	exit
fi
cat <<END

The node is still up. Things to try:

  bin/devnode run edera ls
  bin/devnode run edera logs counter
  bin/devnode run edera snapshot create counter warm
  bin/devnode run edera restore warm
  bin/devnode run crictl exec -it ${container:0:13} sh
  bin/devnode run ctr run --rm --runtime io.containerd.edera.v2 --snapshotter edera edera.test/busybox:latest one uname -a
  bin/devnode run      # a shell in dom0; the demo's files are in /usr/share/edera/examples
  bin/devnode down
END

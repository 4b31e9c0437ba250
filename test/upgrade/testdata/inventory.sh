# Lists all that a pod or a snapshot could leave on the node, one item a line.
shopt -s nullglob
xl list | awk '{ print "domain", $1 }'
awk '{ print "mount", $2 }' /proc/mounts
for pid in $(busybox pidof containerd-shim-edera-v2); do echo "shim $pid"; done
printf 'file %s\n' /sys/class/net/v* /sys/bus/xen-backend/devices/* /sys/block/loop*/loop /sys/block/dm-* \
	/run/containerd/s/* /run/netns/* /run/edera/{shims,zones,keepers}/* \
	/var/lib/edera/store/{zones,drafts,snapshots/*}/* /var/lib/xen/userdata-d.*

# Starts the servers that the test's capabilities lead to, and a registry, all within dom0.
# A name may not lead to the node's own address, so the servers get a network namespace.
ip netns add upstream
ip link add upstream type veth peer name eth0 netns upstream
ip address add 192.168.77.1/24 dev upstream
ip link set upstream up
ip -n upstream -batch - <<END
link set lo up
link set eth0 up
address add 192.168.77.2/24 dev eth0
route add default via 192.168.77.1
END
echo 'nameserver 192.168.77.2' >/etc/resolv.conf
setsid ip netns exec upstream /var/tmp/workload upstream </dev/null >/var/log/upstream.log 2>&1 &

cat >/var/tmp/registry.yaml <<END
version: 0.1
log: {level: error, accesslog: {disabled: true}}
storage: {filesystem: {rootdirectory: /var/tmp/registry}}
http: {addr: "127.0.0.1:5000"}
END
setsid docker-registry serve /var/tmp/registry.yaml </dev/null >/var/log/registry.log 2>&1 &

package container

import (
	"encoding/json"
	"fmt"
	"log"
	"slices"
	"syscall"
)

// offerLegacyIptables loads the modules behind iptables-legacy, if a container may change the firewall.
// Linux loads all other parts of netfilter on demand. For these two it relies on iptables to run
// modprobe, which a container cannot do.
func (m *Manager) offerLegacyIptables(spec []byte) {
	if !administersNetwork(spec) {
		return
	}
	argv := []string{"/sbin/modprobe", "-a", "ip_tables", "ip6_tables"}
	child, err := m.reaper.Start(argv, &syscall.ProcAttr{Files: []uintptr{0, 1, 2}})
	if err == nil {
		if status := child.Wait(); status != 0 {
			err = fmt.Errorf("modprobe has exited with the status %d", status)
		}
	}
	// A node's own kernel may lack them, and most containers do without.
	if err != nil {
		log.Printf("iptables-legacy will not work: %v", err)
	}
}

// administersNetwork is false for a malformed spec, which crun reports.
func administersNetwork(spec []byte) bool {
	var parsed struct {
		Process struct{ Capabilities struct{ Bounding []string } }
	}
	return json.Unmarshal(spec, &parsed) == nil &&
		slices.Contains(parsed.Process.Capabilities.Bounding, "CAP_NET_ADMIN")
}

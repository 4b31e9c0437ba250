package devnode

import (
	"fmt"
	"maps"
	"path/filepath"
	"slices"
	"strings"
)

// env returns exports for a shell. With a cluster, the SDKs get that one's gateway.
func (n *Node) env() (string, error) {
	s, err := n.load()
	if err != nil {
		return "", err
	}
	path, port, key := filepath.Join(n.checkout, "bin"), s.GatewayPort, s.APIKey
	exports := map[string]string{"PYTHONPATH": filepath.Join(n.checkout, "sdk/python/src")}
	if _, up := n.process(clusterPid); up {
		programs, err := n.stageDir(kubernetes)
		if err != nil {
			return "", err
		}
		c, err := n.loadCluster()
		if err != nil {
			return "", err
		}
		path, port, key, exports["KUBECONFIG"] = path+":"+programs+"/host", c.Gateway, c.APIKey, n.path(kubeconfig)
	}
	for _, name := range []string{"EDERA_API_URL", "E2B_API_URL", "E2B_SANDBOX_URL"} {
		exports[name] = "http://" + loopback(port)
	}
	exports["EDERA_API_KEY"], exports["E2B_API_KEY"] = key, key
	lines := []string{"export PATH=" + quote(path) + `:"$PATH"`}
	for _, name := range slices.Sorted(maps.Keys(exports)) {
		lines = append(lines, "export "+name+"="+quote(exports[name]))
	}
	return strings.Join(lines, "\n"), nil
}

func loopback(port int) string { return fmt.Sprint("127.0.0.1:", port) }

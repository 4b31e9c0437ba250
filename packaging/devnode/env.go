package devnode

import (
	"cmp"
	"fmt"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strings"
)

// debianPython is the interpreter for which "make demo" installs httpx.
const debianPython = "/usr/bin/python3"

// env returns shell commands that point the SDKs at the node's gateway, or at the cluster's if a cluster is up.
func (n *Node) env() (string, error) {
	s, err := n.load()
	if err != nil {
		return "", err
	}
	path := filepath.Join(n.checkout, "bin")
	port := s.GatewayPort
	key := s.APIKey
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
		path += ":" + programs + "/host"
		port = c.Gateway
		key = c.APIKey
		exports["KUBECONFIG"] = n.path(kubeconfig)
	}
	for _, name := range []string{"EDERA_API_URL", "E2B_API_URL", "E2B_SANDBOX_URL"} {
		exports[name] = "http://" + loopback(port)
	}
	exports["EDERA_API_KEY"] = key
	exports["E2B_API_KEY"] = key
	if hosts := noProxy(); hosts != "" {
		exports["no_proxy"] = hosts
		exports["NO_PROXY"] = hosts
	}
	lines := []string{"export PATH=" + quote(path) + `:"$PATH"`}
	for _, name := range slices.Sorted(maps.Keys(exports)) {
		lines = append(lines, "export "+name+"="+quote(exports[name]))
	}
	python, err := pythonFallback(filepath.Join(n.checkout, "bin/debian-python"), debianPython)
	if err != nil {
		return "", err
	}
	return strings.Join(append(lines, python), "\n"), nil
}

// noProxy returns the hosts that must bypass the user's proxy, so that the SDKs reach the gateway on loopback.
// It returns "" if the environment needs no change.
func noProxy() string {
	proxy := cmp.Or(os.Getenv("http_proxy"), os.Getenv("HTTP_PROXY"), os.Getenv("all_proxy"), os.Getenv("ALL_PROXY"))
	hosts := cmp.Or(os.Getenv("no_proxy"), os.Getenv("NO_PROXY"))
	if proxy == "" || hosts == "*" || slices.Contains(strings.Split(hosts, ","), "127.0.0.1") {
		return ""
	}
	return strings.TrimPrefix(hosts+",127.0.0.1", ",")
}

// pythonFallback writes python and python3 commands into dir that run interpreter. It returns a shell command
// that puts dir first on PATH, but only if the shell's python3 lacks httpx and interpreter has it.
func pythonFallback(dir, interpreter string) (string, error) {
	if err := os.MkdirAll(dir, 0o755); err != nil {
		return "", err
	}
	script := "#!/bin/sh\nexec " + quote(interpreter) + ` "$@"` + "\n"
	for _, name := range []string{"python", "python3"} {
		path := filepath.Join(dir, name)
		if old, err := os.ReadFile(path); err == nil && string(old) == script {
			continue // Another shell may be running it.
		}
		if err := os.WriteFile(path, []byte(script), 0o755); err != nil {
			return "", err
		}
	}
	const hasHTTPX = " -c 'import httpx' 2>/dev/null"
	notice := "python3 has no httpx, so this shell now uses " + interpreter + "."
	return fmt.Sprintf(`if ! python3%s && %s; then export PATH=%s:"$PATH"; echo %s >&2; fi`,
		hasHTTPX, quote(interpreter)+hasHTTPX, quote(dir), quote(notice)), nil
}

func loopback(port int) string { return fmt.Sprint("127.0.0.1:", port) }

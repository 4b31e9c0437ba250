package config

import "path/filepath"

// KubeletSocket is where edera-node serves CRI to the kubelet.
func (c Config) KubeletSocket() string { return filepath.Join(c.StateDir, "kubelet.sock") }

// KubeletRoot is a link to the kubelet's own directory. "edera kubelet" makes it.
func (c Config) KubeletRoot() string { return filepath.Join(c.StateDir, "kubelet-root") }

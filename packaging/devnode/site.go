package devnode

import (
	"context"
	_ "embed"
	"encoding/pem"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"go.yaml.in/yaml/v3"
	"golang.org/x/crypto/ssh"
)

// A machine gets these files beside the data for joining a cluster. They are the dev node's own.
var (
	//go:embed recipe/files/etc/cni/net.d/10-devnode.conflist
	siteNetwork string
	//go:embed recipe/files/etc/containerd/config.toml
	siteContainerd string
)

// siteZones has the settings that zones need in the emulator.
const siteZones = `[zone]
kernel_args = "mitigations=off clocksource=tsc tsc=reliable"
boot_timeout = "5m"
host_cpus = "1-2"
`

// siteConfig returns a machine's configuration: that of the node image, with siteZones in its table of zones.
// A plain Debian gets only that table.
func (n *Node) siteConfig(m Machine) (string, error) {
	if m.Image == plainDebian {
		return siteZones + `tsc_mode = "native"` + "\n", nil
	}
	text, err := os.ReadFile(filepath.Join(n.checkout, "packaging/release/image/etc/edera/config.toml"))
	return strings.Replace(string(text), "[zone]\n", siteZones, 1), err
}

// siteAPIService forwards the API server's Service address to the tunnel on loopback, in place of kube-proxy.
const siteAPIService = `sysctl net.ipv4.conf.all.route_localnet=1
nft 'table ip site { chain api { type nat hook prerouting priority dstnat; ` +
	`ip daddr 10.96.0.1 tcp dport 443 dnat to 127.0.0.1:%d; }; }'`

// cloudConfig is the part of cloud-init's format that this package uses.
type cloudConfig struct {
	Files []cloudFile       `yaml:"write_files"`
	Keys  map[string]string `yaml:"ssh_keys,omitempty"`
	Boot  []string          `yaml:"bootcmd,omitempty"`
	Users []any             `yaml:"users"`
}

type cloudFile struct {
	Path, Content         string
	Encoding, Permissions string `yaml:",omitempty"`
}

// testAccess gives devnode ssh access to a machine. It also has the settings that a
// real site would bring: a pod network, and the configuration of containerd and zones.
func testAccess(s state, config string) cloudConfig {
	hostKey, _ := ssh.MarshalPrivateKey(s.HostKey, "") // Fails only for other kinds of key.
	clientKey := ssh.MarshalAuthorizedKey(publicKey(s.ClientKey))
	return cloudConfig{
		Keys: map[string]string{
			"ed25519_private": string(pem.EncodeToMemory(hostKey)),
			"ed25519_public":  string(ssh.MarshalAuthorizedKey(publicKey(s.HostKey))),
		},
		Files: []cloudFile{
			{Path: "/root/.ssh/authorized_keys", Permissions: "0600", Content: string(clientKey)},
			{Path: "/etc/containerd/conf.d/site.toml", Content: siteContainerd},
			{Path: "/etc/cni/net.d/10-site.conflist", Content: siteNetwork},
			{Path: "/etc/edera/config.toml", Content: config},
		},
	}
}

// writeSeed makes the disk of cloud-init's NoCloud source.
func (n *Node) writeSeed(ctx context.Context, parts []cloudConfig) error {
	all := cloudConfig{Keys: parts[0].Keys, Users: []any{}}
	for _, part := range parts {
		all.Files = append(all.Files, part.Files...)
		all.Boot = append(all.Boot, part.Boot...)
	}
	text, err := yaml.Marshal(all)
	if err != nil {
		return err
	}
	userData, metaData := n.path("user-data"), n.path("meta-data")
	if err := os.WriteFile(userData, slices.Concat([]byte("#cloud-config\n"), text), 0o600); err != nil {
		return err
	}
	if err := os.WriteFile(metaData, []byte("instance-id: dev\nlocal-hostname: machine\n"), 0o600); err != nil {
		return err
	}
	seed := n.path(seedDisk)
	if err := run(ctx, "mformat", "-C", "-f", "1440", "-v", "CIDATA", "-i", seed, "::"); err != nil {
		return err
	}
	return run(ctx, "mcopy", "-i", seed, userData, metaData, "::")
}

package devnode

import (
	"context"
	_ "embed"
	"encoding/pem"
	"errors"
	"os"
	"slices"

	"go.yaml.in/yaml/v3"
	"golang.org/x/crypto/ssh"
)

// What a machine is given beside the data for joining a cluster. The first two are the dev node's own.
var (
	//go:embed recipe/files/etc/cni/net.d/10-devnode.conflist
	siteNetwork string
	//go:embed recipe/files/etc/containerd/config.toml
	siteContainerd string
)

const siteZones = `[zone]
kernel_args = "mitigations=off clocksource=tsc tsc=reliable"
tsc_mode = "native"
boot_timeout = "5m"
host_cpus = "1-2"
`

// siteAPIService does what kube-proxy would for the API server's Service, whose tunnel is on loopback.
const siteAPIService = `sysctl net.ipv4.conf.all.route_localnet=1
nft 'table ip site { chain api { type nat hook prerouting priority dstnat; ip daddr 10.96.0.1 tcp dport 443 dnat to 127.0.0.1:%d; }; }'`

// cloudConfig is as much of cloud-init's format as is used here.
type cloudConfig struct {
	Files []cloudFile       `yaml:"write_files"`
	Keys  map[string]string `yaml:"ssh_keys,omitempty"`
	Boot  []string          `yaml:"bootcmd,omitempty"`
	Users []any             `yaml:"users"`
}

type cloudFile struct {
	Path, Content         string
	Encoding, Permissions string `yaml:",omitempty"`
	Append                bool   `yaml:",omitempty"`
}

// testAccess lets us in, and stands in for what a site would have: a network, and a source of images.
func testAccess(s state) cloudConfig {
	hostKey, _ := ssh.MarshalPrivateKey(s.HostKey, "") // Fails only for other kinds of key.
	return cloudConfig{
		Keys: map[string]string{"ed25519_private": string(pem.EncodeToMemory(hostKey)), "ed25519_public": string(ssh.MarshalAuthorizedKey(publicKey(s.HostKey)))},
		Files: []cloudFile{
			{Path: "/root/.ssh/authorized_keys", Permissions: "0600", Content: string(ssh.MarshalAuthorizedKey(publicKey(s.ClientKey)))},
			{Path: "/etc/containerd/conf.d/site.toml", Content: siteContainerd},
			{Path: "/etc/cni/net.d/10-site.conflist", Content: siteNetwork},
			{Path: "/etc/edera/config.toml", Append: true, Content: siteZones},
		},
	}
}

// writeSeed makes the disk of cloud-init's NoCloud source.
func (n *Node) writeSeed(ctx context.Context, parts []cloudConfig) error {
	all := cloudConfig{Keys: parts[0].Keys, Users: []any{}}
	for _, part := range parts {
		all.Files, all.Boot = append(all.Files, part.Files...), append(all.Boot, part.Boot...)
	}
	text, err := yaml.Marshal(all)
	seed := n.path(seedDisk)
	return errors.Join(err,
		os.WriteFile(n.path("user-data"), slices.Concat([]byte("#cloud-config\n"), text), 0o600),
		os.WriteFile(n.path("meta-data"), []byte("instance-id: dev\nlocal-hostname: machine\n"), 0o600),
		run(ctx, "mformat", "-C", "-f", "1440", "-v", "CIDATA", "-i", seed, "::"),
		run(ctx, "mcopy", "-i", seed, n.path("user-data"), n.path("meta-data"), "::"),
	)
}

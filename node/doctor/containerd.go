package doctor

import (
	"context"
	"encoding/json"
	"fmt"
	"slices"
	"strings"

	introspection "github.com/containerd/containerd/api/services/introspection/v1"
	versionapi "github.com/containerd/containerd/api/services/version/v1"
	"google.golang.org/grpc"
	"google.golang.org/protobuf/types/known/emptypb"
	cri "k8s.io/cri-api/pkg/apis/runtime/v1"

	"github.com/edera-shim/edera/host/config"
	"github.com/edera-shim/edera/internal/rpc"
)

const (
	// leastMajor and leastMinor give the oldest supported release of containerd.
	leastMajor, leastMinor = 2, 3

	importHint = `Set imports = ["/etc/containerd/conf.d/*.toml"] in /etc/containerd/config.toml. ` +
		`Run /usr/lib/edera/configure-containerd, which says what else is wrong, and restart containerd.`
)

// askContainerd runs a check that needs a connection to containerd. An error from the check
// means that containerd did not answer, and becomes a fault.
func askContainerd(c config.Config, check func(*grpc.ClientConn) (Finding, error)) (f Finding) {
	conn, err := rpc.Dial(c.ContainerdAddress)
	if err == nil {
		defer conn.Close()
		f, err = check(conn)
	}
	if err != nil {
		return fault(fmt.Errorf("containerd at %s: %w", c.ContainerdAddress, err),
			"Start containerd with its CRI plugin enabled, or correct containerd_address. "+
				"If it has stopped, journalctl -u containerd shows why.")
	}
	return f
}

func checkContainerd(ctx context.Context, c config.Config) Finding {
	return askContainerd(c, func(conn *grpc.ClientConn) (Finding, error) {
		resp, err := versionapi.NewVersionClient(conn).Version(ctx, &emptypb.Empty{})
		return judgeVersion(resp.GetVersion()), err
	})
}

func judgeVersion(version string) Finding {
	const remedy = "Install containerd %d.%d or later from its own releases. Debian 13's package is too old."
	var major, minor int
	if _, err := fmt.Sscanf(strings.TrimPrefix(version, "v"), "%d.%d", &major, &minor); err != nil {
		detail := fmt.Sprintf("containerd reports the unrecognized version %.60q", version)
		return fault(detail, remedy, leastMajor, leastMinor).asWarning()
	}
	if slices.Compare([]int{major, minor}, []int{leastMajor, leastMinor}) < 0 {
		return fault("containerd "+version+" is too old", remedy, leastMajor, leastMinor)
	}
	return ok("containerd %s", version)
}

func checkContainerdConfig(ctx context.Context, c config.Config) Finding {
	return askContainerd(c, func(conn *grpc.ClientConn) (Finding, error) {
		status, err := cri.NewRuntimeServiceClient(conn).Status(ctx, &cri.StatusRequest{Verbose: true})
		if err != nil {
			return Finding{}, err
		}
		plugins, err := introspection.NewIntrospectionClient(conn).Plugins(ctx, &introspection.PluginsRequest{})
		if err != nil {
			return Finding{}, err
		}
		for _, id := range []string{"edera", "edera-diff"} {
			loaded := func(p *introspection.Plugin) bool { return p.GetID() == id && p.GetInitErr() == nil }
			if !slices.ContainsFunc(plugins.GetPlugins(), loaded) {
				return fault("containerd has no proxy plugin "+id, importHint), nil
			}
		}
		return judgeHandler(status.GetInfo()["config"]), nil
	})
}

// judgeHandler checks the edera runtime handler. text is the JSON configuration in CRI's verbose status.
func judgeHandler(text string) Finding {
	type handler struct{ RuntimeType, Snapshotter, Sandboxer string }
	var c struct {
		Containerd struct{ Runtimes map[string]handler }
	}
	if err := json.Unmarshal([]byte(text), &c); err != nil {
		return fault(fmt.Errorf("read CRI's configuration: %w", err), importHint).asWarning()
	}
	want := handler{RuntimeType: "io.containerd.edera.v2", Snapshotter: "edera", Sandboxer: "shim"}
	have, found := c.Containerd.Runtimes["edera"]
	if !found {
		return fault("CRI has no runtime handler edera", importHint)
	}
	if have != want {
		return fault(fmt.Sprintf("the handler edera is %+v, and must be %+v", have, want),
			"Remove the settings that override edera.toml, and restart containerd.")
	}
	return ok("containerd has the edera handler, snapshotter and differ")
}

func checkNetwork(ctx context.Context, c config.Config) Finding {
	return askContainerd(c, func(conn *grpc.ClientConn) (Finding, error) {
		resp, err := cri.NewRuntimeServiceClient(conn).Status(ctx, &cri.StatusRequest{})
		for _, condition := range resp.GetStatus().GetConditions() {
			if condition.GetType() == cri.NetworkReady && !condition.GetStatus() {
				return fault(condition.GetMessage(),
					"Install the cluster's network add-on, or put a CNI configuration in /etc/cni/net.d."), nil
			}
		}
		return ok("CNI has a network"), err
	})
}

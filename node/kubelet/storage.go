package kubelet

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"net"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"time"

	"github.com/edera-shim/edera/host/config"
	"github.com/edera-shim/edera/internal/poll"
)

const (
	defaultRoot = "/var/lib/kubelet"
	// storeLink is a link in the kubelet's directory that leads into the store.
	storeLink = "edera-store"
	// daemonPatience is how long edera-node may take to start.
	daemonPatience = 5 * time.Minute
)

// pressureFlags make a kubelet report DiskPressure, and never evict a pod for it. Such an eviction
// gives a pod a second to stop, which loses a sandbox's work. It would not even help if snapshots
// fill the store, so it would go on until no pod is left. A soft threshold sets the condition at once,
// and evicts only after its grace period.
//
// The thresholds are on the filesystem of images alone, because edera-node can withhold that one's
// figures from a kubelet that is starting.
var pressureFlags = []string{
	"--eviction-hard=memory.available<100Mi", // This is the kubelet's default, without the filesystems.
	"--eviction-soft=imagefs.available<10%",
	"--eviction-soft-grace-period=imagefs.available=876000h",
}

// withStore waits for edera-node, and returns argv with the flags that show the kubelet the store.
func withStore(ctx context.Context, c config.Config, argv []string) ([]string, error) {
	// The kubelet reads the table of mounts only once, so the store must be there by now.
	if err := awaitSocket(ctx, c.KubeletSocket()); err != nil {
		return nil, err
	}
	root, err := filepath.Abs(rootOf(argv))
	if err != nil {
		return nil, err
	}
	disguised, err := disguise(root, filepath.Join(c.StoreDir(), "kubelet"))
	if err != nil {
		return nil, fmt.Errorf("show the kubelet the store's capacity: %w", err)
	}
	// The link's age also tells edera-node when the kubelet has started.
	if err := relink(root, c.KubeletRoot()); err != nil {
		return nil, err
	}
	endpoint := "unix://" + c.KubeletSocket()
	// A later flag wins, so the caller's flags can add thresholds, but not change these paths.
	paths := []string{
		"--root-dir=" + disguised, "--container-runtime-endpoint=" + endpoint, "--image-service-endpoint=" + endpoint,
	}
	return slices.Concat(argv[:1], pressureFlags, argv[1:], paths), nil
}

func awaitSocket(ctx context.Context, path string) error {
	return poll.Until(ctx, daemonPatience, "edera-node to serve "+path, func() (bool, error) {
		conn, err := new(net.Dialer).DialContext(ctx, "unix", path)
		if err == nil {
			conn.Close()
		}
		return err == nil, nil
	})
}

// rootOf returns the directory that a kubelet's command line gives it.
func rootOf(argv []string) string {
	root := defaultRoot
	for i, arg := range argv {
		if value, ok := strings.CutPrefix(arg, "--root-dir="); ok {
			root = value
		} else if arg == "--root-dir" && i+1 < len(argv) {
			root = argv[i+1]
		}
	}
	return root
}

// disguise returns a path that is root once it has been cleaned, and that the kernel resolves to inStore.
//
// A kubelet reports the filesystem of its directory as the node's ephemeral storage. It hands the path
// to the kernel as it is for that, and cleans it for all else. So the kubelet measures the store, while
// its own files and the emptyDirs of runc's pods stay out of it. The ledger could not count those.
func disguise(root, inStore string) (string, error) {
	below := filepath.Join(inStore, "nodefs")
	if err := os.MkdirAll(below, 0o700); err != nil {
		return "", err
	}
	link := filepath.Join(root, storeLink)
	return link + "/..", relink(below, link)
}

// relink makes path a symbolic link to target. It replaces an earlier link, and nothing else.
func relink(target, path string) error {
	if err := os.MkdirAll(filepath.Dir(path), 0o750); err != nil {
		return err
	}
	switch _, err := os.Readlink(path); {
	case err == nil:
		if err := os.Remove(path); err != nil {
			return err
		}
	case !errors.Is(err, fs.ErrNotExist):
		return fmt.Errorf("%s exists, and is not a symbolic link: %w", path, err)
	}
	return os.Symlink(target, path)
}

package pod

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"strconv"
	"strings"
	"syscall"
	"unsafe"

	"golang.org/x/sys/unix"

	"github.com/edera-shim/edera/internal/poll"
	agent "github.com/edera-shim/edera/proto/agent/v1"
)

// layersDir is short, because the names of all layers must fit one page of mount options.
const layersDir = "/l"

// diskPath names a disk as blkfront does: xvda to xvdz, then xvdaa.
func diskPath(number uint32) string {
	name := ""
	for n := int(number); n >= 0; n = n/26 - 1 {
		name = string(rune('a'+n%26)) + name
	}
	return "/dev/xvd" + name
}

// isAbsent reports whether err says that a device has no node, or that its node has no device.
func isAbsent(err error) bool {
	return errors.Is(err, fs.ErrNotExist) || errors.Is(err, unix.ENXIO)
}

// OpenDisk waits for a disk that the host has attached, and opens it for reading.
func OpenDisk(ctx context.Context, number uint32) (disk *os.File, err error) {
	path := diskPath(number)
	err = poll.Until(ctx, deviceTimeout, path, func() (bool, error) {
		disk, err = os.Open(path)
		if isAbsent(err) {
			return false, nil
		}
		return true, err
	})
	return disk, err
}

func mountData(ctx context.Context, number uint32) error {
	disk, err := OpenDisk(ctx, number)
	if err != nil {
		return err
	}
	defer disk.Close()
	// discard gives the space of deleted files back to the node. By default, ext4 would go on after an error.
	err = Mount(disk.Name(), agent.DataDir, "ext4", unix.MS_NOATIME, "discard,noinit_itable,errors=remount-ro")
	if err != nil {
		return err
	}
	return dataLimit.init(disk.Name())
}

func imageDir(number uint32) string { return filepath.Join(layersDir, strconv.Itoa(int(number))) }

// MountImage mounts the layers of an image, each as a partition of its disk.
func MountImage(ctx context.Context, r *agent.MountImageRequest) error {
	disk, err := OpenDisk(ctx, r.GetDisk())
	if err != nil {
		return err
	}
	defer disk.Close()
	for i, layer := range r.GetLayers() {
		target := filepath.Join(imageDir(r.GetDisk()), fmt.Sprintf("%03d", i))
		err := mountLayer(disk, i+1, layer, target)
		// The kernel scans a new disk once, and may do so after it has let us open the
		// disk. That scan removes our partition if it is not mounted yet.
		if isAbsent(err) {
			err = mountLayer(disk, i+1, layer, target)
		}
		if err != nil {
			return err
		}
	}
	return nil
}

// mountLayer makes a layer's extent the partition with that number, and mounts it at target.
func mountLayer(disk *os.File, number int, layer *agent.Extent, target string) error {
	partition := unix.BlkpgPartition{Pno: int32(number), Start: int64(layer.GetOffset()), Length: int64(layer.GetLength())}
	arg := unix.BlkpgIoctlArg{Op: unix.BLKPG_ADD_PARTITION, Datalen: int32(unsafe.Sizeof(partition)), Data: (*byte)(unsafe.Pointer(&partition))}
	if _, _, errno := unix.Syscall(unix.SYS_IOCTL, disk.Fd(), unix.BLKPG, uintptr(unsafe.Pointer(&arg))); errno != 0 {
		return &os.PathError{Op: "add a partition to", Path: disk.Name(), Err: errno}
	}
	return Mount(disk.Name()+strconv.Itoa(number), target, "erofs", unix.MS_RDONLY, "")
}

// Layers lists the directories of a container's root from the top down. The first is the writable one.
func Layers(container, image uint32) []string {
	layers, _ := filepath.Glob(imageDir(image) + "/*") // The pattern is valid.
	return append([]string{filepath.Join(agent.ContainerDir(container), "upper")}, layers...)
}

// MountRoot mounts an image at target, under a container's writable directory.
func MountRoot(container, image uint32, target string) error {
	all := Layers(container, image)
	upper, layers := all[0], all[1:]
	if len(layers) == 0 {
		return fmt.Errorf("image %d is not mounted", image)
	}
	// An overlay's root has the owner and mode of its upper directory.
	var root syscall.Stat_t
	work := filepath.Join(agent.ContainerDir(container), "work")
	if err := errors.Join(syscall.Stat(layers[0], &root), os.MkdirAll(upper, 0o755), os.Mkdir(work, 0o700)); err != nil {
		return err
	}
	if err := errors.Join(os.Chown(upper, int(root.Uid), int(root.Gid)), syscall.Chmod(upper, root.Mode&0o7777)); err != nil {
		return err
	}
	// xino gives all files one st_dev, as if the layers were on one filesystem.
	return Mount("overlay", target, "overlay", 0,
		fmt.Sprintf("xino=on,upperdir=%s,workdir=%s,lowerdir=%s", upper, work, strings.Join(layers, ":")))
}

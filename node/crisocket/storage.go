package crisocket

import (
	"context"
	"fmt"
	"slices"
	"time"

	cri "k8s.io/cri-api/pkg/apis/runtime/v1"
)

// containerd measures only what its default snapshotter holds, and a kubelet watches only the first
// filesystem that ImageFsInfo names.

// nearlyFull is the share of free space below which containerd's own filesystem may need the kubelet's
// attention. It is above the kubelet's thresholds for collecting images and for DiskPressure.
const nearlyFull = 0.2

// fillUsage gives the containers in zones the size of what they have written.
func (k *kubelet) fillUsage(ctx context.Context, containers []*cri.ContainerStats) error {
	all, err := k.store.ContainerUsage(ctx)
	if err != nil {
		return fmt.Errorf("measure the containers in zones: %w", err)
	}
	for _, c := range containers {
		if usage, ok := all[c.GetAttributes().GetId()]; ok {
			c.WritableLayer = k.inStore(uint64(usage.Size))
			c.WritableLayer.InodesUsed = &cri.UInt64Value{Value: uint64(usage.Inodes)}
		}
	}
	return nil
}

func (k *kubelet) fillPodUsage(ctx context.Context, pods []*cri.PodSandboxStats) error {
	var containers []*cri.ContainerStats
	for _, pod := range pods {
		containers = append(containers, pod.GetLinux().GetContainers()...)
	}
	return k.fillUsage(ctx, containers)
}

func (k *kubelet) inStore(used uint64) *cri.FilesystemUsage {
	return &cri.FilesystemUsage{
		Timestamp: time.Now().UnixNano(),
		FsId:      &cri.FilesystemIdentifier{Mountpoint: k.store.Dir},
		UsedBytes: &cri.UInt64Value{Value: used},
	}
}

// imageFsInfo names the store first, unless containerd's own filesystem is in more need of room.
// An image takes space on both, so the kubelet collects images whichever of them fills.
func (k *kubelet) imageFsInfo(ctx context.Context, r *cri.ImageFsInfoRequest) (*cri.ImageFsInfoResponse, error) {
	response, err := k.images.ImageFsInfo(ctx, r)
	if err != nil {
		return nil, err
	}
	size, free, err := k.store.Space(k.store.Dir)
	if err != nil {
		return nil, err
	}
	place, room := 0, float64(free)/float64(size)
	if theirs := response.GetImageFilesystems(); len(theirs) > 0 {
		// A snapshotter that has never been used may have no directory.
		theirSize, theirFree, err := k.store.Space(theirs[0].GetFsId().GetMountpoint())
		if theirRoom := float64(theirFree) / float64(theirSize); err == nil && theirRoom < min(nearlyFull, room) {
			place, room = 1, theirRoom
		}
	}
	all := slices.Insert(response.GetImageFilesystems(), place, k.inStore(uint64(size-free)))
	if room < nearlyFull && !k.admission.done() {
		// A kubelet applies no threshold to a filesystem that has no name.
		all = slices.Insert(all, 0, &cri.FilesystemUsage{Timestamp: time.Now().UnixNano(), UsedBytes: all[0].GetUsedBytes()})
	}
	response.ImageFilesystems = all
	return response, nil
}

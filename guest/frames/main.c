// SPDX-License-Identifier: GPL-2.0
/* The module's parameters and commands. guest/memory/frames.go is their user. */
#include "frames.h"

#include <linux/cgroup.h>
#include <linux/module.h>

enum command {
	/* Lists the slots of the frozen workload that can be shared, and counts them. */
	MARK = _IO('E', 0x70),
	/* Takes the keeper's domain above its first reference. The workload is frozen. */
	ATTACH = _IO('E', 0x71),
	/* The same, for a keeper of the list that the last ATTACH went by. */
	REATTACH = _IO('E', 0x72),
	/* Borrows no more. Pages that are borrowed stay so. */
	DETACH = _IO('E', 0x73),
	/* Makes up to that many pages private, and the next for reclaim to take. */
	GIVE_BACK = _IO('E', 0x74),
	/* Counts the pages that are borrowed. */
	COUNT = _IO('E', 0x75),
};

static char *disk, *cgroup;
module_param(disk, charp, 0);
MODULE_PARM_DESC(disk, "The block device that holds the data");
module_param(cgroup, charp, 0);
MODULE_PARM_DESC(cgroup, "The cgroup of the workload");

DEFINE_MUTEX(frames_lock);
struct mem_cgroup *workload;

static long run(enum command command, unsigned long arg)
{
	switch (command) {
	case MARK:
		/* A domain cannot be saved with another's frames in it. */
		return borrowing() || READ_ONCE(borrowed_pages) ? -EBUSY : mark_slots();
	case ATTACH:
	case REATTACH:
		return guard_install() ?: borrow_begin(upper_32_bits(arg), lower_32_bits(arg), command == ATTACH);
	case DETACH:
		borrow_end();
		return 0;
	case GIVE_BACK:
		return sweep_live(arg);
	default:
		return -ENOTTY;
	}
}

static int frames_ioctl(struct block_device *device, blk_mode_t mode, unsigned int command, unsigned long arg)
{
	static DEFINE_MUTEX(one_at_a_time);

	if (!capable(CAP_SYS_ADMIN))
		return -EPERM;
	if (command == COUNT)
		return READ_ONCE(borrowed_pages);
	guard(mutex)(&one_at_a_time);
	return run(command, arg);
}

static const struct block_device_operations operations = {
	.owner = THIS_MODULE,
	.submit_bio = disk_submit,
	.ioctl = frames_ioctl,
};

/* There is no exit: a zone keeps its swap device for life. */
static int __init frames_init(void)
{
	struct cgroup *group;
	int err;

	/* A PV guest cannot have another's frame in an ordinary page table. */
	if (!xen_hvm_domain())
		return -ENODEV;
	if (!disk || !cgroup)
		return -EINVAL;
	group = cgroup_get_from_path(cgroup);
	if (IS_ERR(group))
		return PTR_ERR(group);
	workload = mem_cgroup_from_css(cgroup_get_e_css(group, &memory_cgrp_subsys));
	cgroup_put(group);
	err = disk_create(disk, &operations);
	/* Past this point the module cannot go, and sweep_on_reclaim reports a failure. */
	if (!err && sweep_init())
		pr_warn("no memory for a shrinker: nothing will be shared\n");
	/* Finding the functions is slow, so it is done once for all children. ATTACH reports a failure. */
	if (!err)
		guard_install();
	return err;
}
module_init(frames_init);

MODULE_DESCRIPTION("A swap device that maps a keeper's frames in place of reading");
MODULE_LICENSE("GPL");

/* SPDX-License-Identifier: GPL-2.0 */
/*
 * edera-frames lets copies of a zone map the same machine frames.
 *
 * It is the zone's swap device. When a copy first reads a slot that the keeper
 * holds, the page is given the keeper's frame, read-only, in place of the data.
 * Three things make that safe:
 *
 *  - Xen discards a write to such a frame, so Linux must never make one. It
 *    writes in place only to an anonymous page that it knows to be exclusive, or
 *    to which it holds the only reference. mark.c takes the first from each swap
 *    entry, as fork() would, and borrow.c holds a reference of its own.
 *  - Xen lets nobody run such a frame, or grant it to a backend. guard.c makes a
 *    page private before either could be tried.
 *  - The disk has the same bytes. Whatever fails, the read goes there instead.
 *
 * Lock order: mmap_lock, frames_lock, a page table's lock. Reclaim takes
 * frames_lock, so its holder never waits for memory.
 */
#ifndef EDERA_FRAMES_H
#define EDERA_FRAMES_H

#define pr_fmt(format) KBUILD_MODNAME ": " format

#include <linux/blkdev.h>
#include <linux/memcontrol.h>
#include <linux/swap.h>
#include <linux/swapops.h>
#include <linux/xarray.h>
#include <xen/grant_table.h>
#include <xen/xen.h>

#include "walk.h"

/* How many pages go into one hypercall. */
#define BATCH 32

/* Bitmaps of the disk's slots. */
struct slots {
	unsigned long count;
	/* The disk has data for these. Linux does not write pages of zeros. */
	unsigned long *stored;
	/* The last mark found these safe to share. */
	unsigned long *listed;
	/*
	 * These are listed, and still safe. Once a slot has been read, its page
	 * can become exclusive, and go back to the same slot as such.
	 */
	unsigned long *fresh;
	/* The keeper holds these, and the intact ones have not been written since. */
	unsigned long *kept, *intact;
};

extern struct slots slots;
extern struct mutex frames_lock;
/* The cgroup whose memory is shared. */
extern struct mem_cgroup *workload;

/* disk.c */
int disk_create(const char *path, const struct block_device_operations *ops);
void disk_submit(struct bio *bio);
unsigned long disk_requests(void);
int disk_write_list(void);

/* mark.c */
long mark_slots(void);

/* borrow.c */
enum readers { NO_READERS, LIVE_READERS };

/* These have the borrowed pages: by their number, and the numbers by slot. */
extern struct xarray borrowed, borrowed_slots;
extern unsigned long borrowed_pages;

int borrow_begin(domid_t keeper, grant_ref_t first, bool first_time);
void borrow_end(void);
bool borrowing(void);
void borrow(struct bio **reads, unsigned int count);
int make_private(unsigned long *pfns, unsigned int count, enum readers readers, gfp_t gfp);

/* sweep.c */
int sweep_init(void);
void sweep_soon(void);
int sweep_on_reclaim(struct mm_struct *mm);
int sweep_live(unsigned long most);

/* guard.c */
int guard_install(void);
void guard_protection(struct vm_area_struct *vma);
void guard_references(unsigned long start, int count, unsigned int flags);

/* trampoline.S */
void guard_protection_entry(void);
void guard_references_entry(void);

#endif

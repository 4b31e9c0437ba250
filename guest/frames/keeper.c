// SPDX-License-Identifier: GPL-2.0
/*
 * edera-keeper is all that a keeper runs. It reads the listed slots of a
 * snapshot's swap disk into memory, and grants them read-only to the children.
 * host/keeper is the other end of its keys in xenstore:
 *
 *   edera/pages      how many slots the list must have
 *   edera/children   "DOMAIN DOMAIN ...": those that are to have grants
 *   data/children    "DOMAIN:FIRST ...": those that have any, with their first reference
 */
#define pr_fmt(format) KBUILD_MODNAME ": " format

#include <linux/delay.h>
#include <linux/major.h>
#include <linux/module.h>
#include <linux/seq_buf.h>
#include <xen/grant_table.h>
#include <xen/page.h>
#include <xen/xenbus.h>

#include "layout.h"

#define SEATS 64

static struct page **pages;
static unsigned int count;

/* A seat is a run of references, one for each page. It is used again once its child has gone. */
static struct seat {
	grant_ref_t first;
	/* 0, which is dom0, for a free seat. */
	domid_t child;
} seats[SEATS];

static struct file *open_disk(void)
{
	struct file *disk;

	/* The host bounds this wait. */
	while (IS_ERR(disk = bdev_file_open_by_dev(MKDEV(XENVBD_MAJOR, 0), BLK_OPEN_READ, NULL, NULL)))
		msleep(20);
	return disk;
}

static int read_run(struct block_device *disk, unsigned long slot, unsigned int length, struct page **into)
{
	struct bio *bio = bio_alloc(disk, length, REQ_OP_READ, GFP_KERNEL);
	int err = 0;

	bio->bi_iter.bi_sector = slot << PAGE_SECTORS_SHIFT;
	for (unsigned int i = 0; i < length && !err; i++) {
		into[i] = alloc_page(GFP_KERNEL);
		if (into[i])
			__bio_add_page(bio, into[i], PAGE_SIZE, 0);
		else
			err = -ENOMEM;
	}
	err = err ?: submit_bio_wait(bio);
	bio_put(bio);
	return err;
}

/* A zone has written the list, so it may say anything. */
static int load(struct file *file)
{
	struct block_device *disk = file_bdev(file);
	unsigned long *list __free(kvfree) = kvmalloc(list_bytes(disk), GFP_KERNEL);
	loff_t offset = list_offset(disk);
	unsigned long slots = min_t(u64, offset >> PAGE_SHIFT, INT_MAX), slot, end;
	unsigned int loaded = 0;

	count = xenbus_read_unsigned("edera", "pages", 0);
	pages = kvcalloc(count, sizeof(*pages), GFP_KERNEL);
	if (!list || !pages)
		return -ENOMEM;
	if (kernel_read(file, list, list_bytes(disk), &offset) != list_bytes(disk))
		return -EIO;
	if (!count || bitmap_weight(list, slots) != count)
		return -EUCLEAN;
	for_each_set_bitrange(slot, end, list, slots) {
		for (unsigned int length; slot < end; slot += length, loaded += length) {
			int err;

			length = min_t(unsigned long, end - slot, BIO_MAX_VECS);
			err = read_run(disk, slot, length, pages + loaded);
			if (err)
				return err;
		}
	}
	return 0;
}

static struct seat *seat_of(domid_t child)
{
	for (struct seat *seat = seats; seat < seats + SEATS; seat++)
		if (seat->child == child)
			return seat;
	return NULL;
}

static int grant(domid_t child)
{
	struct seat *seat = seat_of(0);

	if (!seat || (!seat->first && gnttab_alloc_grant_reference_seq(count, &seat->first)))
		return -ENOSPC;
	seat->child = child;
	for (unsigned int i = 0; i < count; i++)
		gnttab_grant_foreign_access_ref(seat->first + i, child, xen_page_to_gfn(pages[i]), true);
	return 0;
}

/* Fails while Xen has yet to unmap what a dying child had. */
static int revoke(struct seat *seat)
{
	bool all = true;

	for (unsigned int i = 0; i < count; i++)
		all &= !!gnttab_end_foreign_access_ref(seat->first + i);
	if (!all)
		return -EBUSY;
	seat->child = 0;
	return 0;
}

/* Returns how many there are. */
static int read_children(domid_t *children)
{
	char *text = xenbus_read(XBT_NIL, "edera", "children", NULL), *rest = text;
	int n = 0;

	if (IS_ERR(text))
		return PTR_ERR(text);
	while (rest && n < SEATS)
		n += !kstrtou16(strsep(&rest, " "), 10, &children[n]);
	kfree(text);
	return n;
}

static int report(void)
{
	static char text[SEATS * sizeof("65535:4294967295")];
	struct seq_buf out;

	seq_buf_init(&out, text, sizeof(text));
	for (struct seat *seat = seats; seat < seats + SEATS; seat++)
		if (seat->child)
			seq_buf_printf(&out, "%u:%u ", seat->child, seat->first);
	return xenbus_write(XBT_NIL, "data", "children", seq_buf_str(&out));
}

static void reconcile(struct work_struct *work)
{
	domid_t children[SEATS];
	int n = read_children(children), failed = n < 0;

	for (struct seat *seat = seats; n >= 0 && seat < seats + SEATS; seat++) {
		bool wanted = !seat->child;

		for (int i = 0; i < n; i++)
			wanted |= seat->child == children[i];
		if (!wanted)
			failed |= revoke(seat);
	}
	for (int i = 0; i < n; i++)
		if (!seat_of(children[i]))
			failed |= grant(children[i]);
	if (report() || failed)
		schedule_delayed_work(to_delayed_work(work), HZ);
}
static DECLARE_DELAYED_WORK(reconciler, reconcile);

static void children_changed(struct xenbus_watch *watch, const char *path, const char *token)
{
	mod_delayed_work(system_wq, &reconciler, 0);
}

static struct xenbus_watch watch = { .node = "edera/children", .callback = children_changed };

/* After a failure the keeper's init exits, and the domain stops. */
static int __init keeper_init(void)
{
	struct file *disk = open_disk();
	int err = load(disk);

	fput(disk);
	return err ?: register_xenbus_watch(&watch);
}
module_init(keeper_init);

MODULE_DESCRIPTION("Holds a snapshot's memory, and grants it to the snapshot's children");
MODULE_LICENSE("GPL");

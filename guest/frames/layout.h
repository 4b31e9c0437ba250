/* SPDX-License-Identifier: GPL-2.0 */
/*
 * The swap disk of a zone that can share frames. Snapshots hold such disks, so
 * this never changes.
 *
 * The disk is a row of page-sized slots, and then the list: a bitmap of the
 * slots that a keeper is to hold. The Nth of those has the Nth grant reference
 * of the run that a child is given.
 */
#ifndef EDERA_LAYOUT_H
#define EDERA_LAYOUT_H

#include <linux/blkdev.h>

static inline unsigned long list_bytes(struct block_device *disk)
{
	return round_up(DIV_ROUND_UP(bdev_nr_bytes(disk) >> PAGE_SHIFT, BITS_PER_BYTE), PAGE_SIZE);
}

static inline loff_t list_offset(struct block_device *disk)
{
	return round_down(bdev_nr_bytes(disk), PAGE_SIZE) - list_bytes(disk);
}

#endif

// SPDX-License-Identifier: GPL-2.0
/* The swap device. It passes all to the real disk, but for reads that the keeper can serve. */
#include "frames.h"

#include "layout.h"

struct slots slots;

static struct file *backing;
static atomic_long_t requests;

static DEFINE_SPINLOCK(waiting_lock);
static struct bio_list waiting; /* guarded by waiting_lock */

static void pass_on(struct bio *bio)
{
	bio_set_dev(bio, file_bdev(backing));
	submit_bio_noacct(bio);
}

static unsigned int take_waiting(struct bio **reads)
{
	unsigned int count = 0;

	guard(spinlock)(&waiting_lock);
	while (count < BATCH && !bio_list_empty(&waiting))
		reads[count++] = bio_list_pop(&waiting);
	return count;
}

static void serve_waiting(struct work_struct *work)
{
	struct bio *reads[BATCH];
	unsigned int count;

	while ((count = take_waiting(reads))) {
		borrow(reads, count);
		for (unsigned int i = 0; i < count; i++) {
			if (!reads[i])
				continue;
			clear_bit(reads[i]->bi_iter.bi_sector >> PAGE_SECTORS_SHIFT, slots.fresh);
			pass_on(reads[i]);
		}
		cond_resched();
	}
}
static DECLARE_WORK(server, serve_waiting);

static void unplug(struct blk_plug_cb *plug, bool from_schedule)
{
	queue_work(system_unbound_wq, &server);
	kfree(plug);
}

/* Readahead sends its pages one by one, under a plug. They are served together. */
static void enqueue(struct bio *bio)
{
	scoped_guard(spinlock, &waiting_lock)
		bio_list_add(&waiting, bio);
	if (!blk_check_plugged(unplug, NULL, sizeof(struct blk_plug_cb)))
		queue_work(system_unbound_wq, &server);
}

/* A privileged process can read this device too, into any page at all. */
static bool swaps_in(struct bio *bio, unsigned long slot)
{
	struct folio *folio;

	if (bio_op(bio) != REQ_OP_READ || bio_flagged(bio, BIO_CLONED) || bio->bi_vcnt != 1 || bio->bi_iter.bi_size != PAGE_SIZE)
		return false;
	folio = bio_first_folio_all(bio);
	return !folio_test_large(folio) && folio_test_swapcache(folio) && !folio_test_uptodate(folio) &&
	       swp_offset(folio->swap) == slot;
}

void disk_submit(struct bio *bio)
{
	unsigned long slot = bio->bi_iter.bi_sector >> PAGE_SECTORS_SHIFT;
	unsigned long end = min_t(u64, DIV_ROUND_UP(bio_end_sector(bio), PAGE_SECTORS), slots.count);

	if (bio_op(bio) != REQ_OP_DISCARD)
		atomic_long_inc(&requests);
	if (borrowing() && swaps_in(bio, slot) && test_bit(slot, slots.fresh) && test_bit(slot, slots.intact)) {
		enqueue(bio);
		return;
	}
	for (; slot < end; slot++) {
		clear_bit(slot, slots.fresh);
		if (op_is_write(bio_op(bio))) {
			clear_bit(slot, slots.intact);
			assign_bit(slot, slots.stored, bio_op(bio) == REQ_OP_WRITE);
		}
	}
	pass_on(bio);
}

/* Counts the reads and writes that there have been. */
unsigned long disk_requests(void)
{
	return atomic_long_read(&requests);
}

int disk_write_list(void)
{
	loff_t offset = list_offset(file_bdev(backing));
	size_t size = list_bytes(file_bdev(backing));
	ssize_t written = kernel_write(backing, slots.listed, size, &offset);

	if (written != size)
		return written < 0 ? written : -EIO;
	return vfs_fsync(backing, 0);
}

static int add_device(const struct block_device_operations *ops)
{
	struct block_device *real = file_bdev(backing);
	struct queue_limits limits = {
		.max_hw_discard_sectors = bdev_max_discard_sectors(real),
		.discard_granularity = bdev_discard_granularity(real),
	};
	struct gendisk *disk = blk_alloc_disk(&limits, NUMA_NO_NODE);
	int err;

	if (IS_ERR(disk))
		return PTR_ERR(disk);
	disk->fops = ops;
	disk->flags = GENHD_FL_NO_PART;
	strscpy(disk->disk_name, "frames");
	set_capacity(disk, slots.count << PAGE_SECTORS_SHIFT);
	err = add_disk(disk);
	if (err)
		put_disk(disk);
	return err;
}

int disk_create(const char *path, const struct block_device_operations *ops)
{
	unsigned long **maps[] = { &slots.stored, &slots.listed, &slots.fresh, &slots.kept, &slots.intact };
	size_t size;
	void *room;
	int err;

	backing = bdev_file_open_by_path(path, BLK_OPEN_READ | BLK_OPEN_WRITE, &slots, NULL);
	if (IS_ERR(backing))
		return PTR_ERR(backing);
	/* Counts are the results of ioctls, and slots are kept beside a handle in 63 bits. */
	slots.count = min_t(u64, list_offset(file_bdev(backing)) >> PAGE_SHIFT, INT_MAX);
	size = list_bytes(file_bdev(backing));
	room = kvcalloc(ARRAY_SIZE(maps), size, GFP_KERNEL);
	for (int i = 0; i < ARRAY_SIZE(maps); i++)
		*maps[i] = room + i * size;
	err = room ? add_device(ops) : -ENOMEM;
	if (err) {
		kvfree(room);
		fput(backing);
	}
	return err;
}

// SPDX-License-Identifier: GPL-2.0
/*
 * Puts the keeper's frames behind pages, and takes them away again.
 *
 * A page that borrows a frame hands its own to a page from the balloon, which
 * joins the free ones. Giving back is the reverse. So the domain holds the same
 * of Xen's memory throughout, and neither step can fail because Xen has none.
 */
#include "frames.h"

#include <linux/stop_machine.h>
#include <asm/xen/hypercall.h>
#include <xen/balloon.h>
#include <xen/interface/memory.h>
#include <xen/page.h>

/* Of how many slots each entry of ranks has the count before it. */
#define RANK_STEP 1024

/* frames_lock guards all of these. An entry of borrowed is a slot above a grant handle. */
DEFINE_XARRAY(borrowed);
DEFINE_XARRAY(borrowed_slots);
unsigned long borrowed_pages;

static struct {
	bool answers;
	domid_t domain;
	grant_ref_t first;
	u32 *ranks;
	/* While one frame is mapped, Xen gives a dead keeper's number to no other domain. */
	struct page *anchor;
	grant_handle_t anchor_handle;
} keeper;

bool borrowing(void)
{
	return READ_ONCE(keeper.answers);
}

static void prepare_map(struct gnttab_map_grant_ref *op, struct page *page, grant_ref_t reference)
{
	gnttab_set_map_op(op, (unsigned long)page_address(page), GNTMAP_host_map | GNTMAP_readonly, reference, keeper.domain);
}

static void prepare_unmap(struct gnttab_unmap_grant_ref *op, struct page *page, grant_handle_t handle)
{
	gnttab_set_unmap_op(op, (unsigned long)page_address(page), GNTMAP_host_map, handle);
}

/* To go on with a page whose frame is unknown would be to run on wrong memory. */
static void unmap(struct gnttab_unmap_grant_ref *ops, unsigned int count)
{
	int err = HYPERVISOR_grant_table_op(GNTTABOP_unmap_grant_ref, ops, count);

	for (unsigned int i = 0; i < count; i++)
		if (err || ops[i].status != GNTST_okay)
			panic(pr_fmt("cannot unmap a keeper's frame: %d\n"), err ?: ops[i].status);
}

/* The arguments of a batch are too large for the stack of a task in reclaim. */
static struct {
	xen_ulong_t from[BATCH];
	xen_pfn_t to[BATCH];
	int errors[BATCH];
	unsigned int count;
	union {
		struct gnttab_map_grant_ref maps[BATCH];
		struct gnttab_unmap_grant_ref unmaps[BATCH];
	};
} batch; /* guarded by frames_lock */

static void add_move(struct page *from, struct page *to)
{
	batch.from[batch.count] = page_to_pfn(from);
	batch.to[batch.count] = page_to_pfn(to);
	batch.errors[batch.count++] = -EIO;
}

/* Each move has its own result, which stays an error if Xen does not get to it. */
static void move_frames(void)
{
	struct xen_add_to_physmap_range moves = { .domid = DOMID_SELF, .space = XENMAPSPACE_gmfn, .size = batch.count };

	set_xen_guest_handle(moves.idxs, batch.from);
	set_xen_guest_handle(moves.gpfns, batch.to);
	set_xen_guest_handle(moves.errs, batch.errors);
	HYPERVISOR_memory_op(XENMEM_add_to_physmap_range, &moves);
}

/* For pages that have just had a frame, so that Xen has the tables for them. */
static void move_frames_or_die(void)
{
	move_frames();
	for (unsigned int i = 0; i < batch.count; i++)
		if (batch.errors[i])
			panic(pr_fmt("cannot give a page its frame back: %d\n"), batch.errors[i]);
}

/* memory.high tells edera-init that the zone is filling up, which a borrowed page does not do. */
static void account(long pages)
{
	unsigned long high = READ_ONCE(workload->memory.high);

	WRITE_ONCE(borrowed_pages, borrowed_pages + pages);
	if (high != PAGE_COUNTER_MAX)
		page_counter_set_high(&workload->memory, max_t(long, high + pages, 0));
}

static grant_ref_t reference_of(unsigned long slot)
{
	return keeper.first + keeper.ranks[slot / RANK_STEP] +
	       bitmap_weight(slots.kept + BITS_TO_LONGS(round_down(slot, RANK_STEP)), slot % RANK_STEP);
}

static void forget(struct page *page, unsigned long slot)
{
	xa_erase(&borrowed, page_to_pfn(page));
	/* The slot may have been freed, and be another page's by now. */
	xa_cmpxchg(&borrowed_slots, slot, xa_mk_value(page_to_pfn(page)), NULL, 0);
}

static unsigned long slot_of(struct bio *read)
{
	return read->bi_iter.bi_sector >> PAGE_SECTORS_SHIFT;
}

/* Makes the entries for a read that may be served, so that nothing is left to fail afterwards. */
static bool admit(struct bio *read)
{
	const gfp_t gfp = GFP_NOWAIT | __GFP_NOWARN;
	struct page *page = bio_first_page_all(read);
	unsigned long slot = slot_of(read);

	if (!keeper.answers || !test_and_clear_bit(slot, slots.fresh))
		return false;
	if (!xa_is_err(xa_store(&borrowed, page_to_pfn(page), xa_mk_value(0), gfp)) &&
	    !xa_is_err(xa_store(&borrowed_slots, slot, xa_mk_value(page_to_pfn(page)), gfp)))
		return true;
	forget(page, slot);
	return false;
}

/* Serves the reads whose bits it returns. The spares of those have a frame afterwards. */
static unsigned long exchange(struct bio **reads, struct page **spares, unsigned int count)
{
	unsigned long admitted = 0, moved = 0, served = 0;
	unsigned int i, n = 0, maps = 0;

	guard(mutex)(&frames_lock);
	batch.count = 0;
	for (i = 0; i < count; i++) {
		if (admit(reads[i])) {
			add_move(bio_first_page_all(reads[i]), spares[i]);
			admitted |= BIT(i);
		}
	}
	move_frames();
	for_each_set_bit(i, &admitted, count) {
		if (!batch.errors[n++]) {
			prepare_map(&batch.maps[maps++], bio_first_page_all(reads[i]), reference_of(slot_of(reads[i])));
			moved |= BIT(i);
		}
	}
	gnttab_batch_map(batch.maps, maps);

	batch.count = n = 0;
	for_each_set_bit(i, &admitted, count) {
		struct gnttab_map_grant_ref *map = moved & BIT(i) ? &batch.maps[n++] : NULL;
		struct page *page = bio_first_page_all(reads[i]);

		if (map && map->status == GNTST_okay) {
			get_page(page);
			xa_store(&borrowed, page_to_pfn(page), xa_mk_value(slot_of(reads[i]) << 32 | map->handle), GFP_NOWAIT);
			served |= BIT(i);
			continue;
		}
		forget(page, slot_of(reads[i]));
		if (map)
			add_move(spares[i], page);
	}
	if (batch.count) {
		move_frames_or_die();
		pr_warn("the keeper lends no more: reading from the disk\n");
		WRITE_ONCE(keeper.answers, false);
	}
	account(hweight_long(served));
	return served;
}

/* Completes the reads that the keeper can serve, and clears their places. */
void borrow(struct bio **reads, unsigned int count)
{
	struct page *spares[BATCH];
	unsigned long served;

	if (xen_alloc_ballooned_pages(count, spares))
		return;
	served = exchange(reads, spares, count);
	for (unsigned int i = 0; i < count; i++) {
		if (served & BIT(i)) {
			free_reserved_page(spares[i]);
			bio_endio(reads[i]);
			reads[i] = NULL;
		} else {
			xen_free_ballooned_pages(1, &spares[i]);
		}
	}
	sweep_soon();
}

/* The balloon's lock is held while it allocates, so reclaim cannot take it. */
static LLIST_HEAD(frameless);

static void inflate(struct work_struct *work)
{
	struct llist_node *node, *next;

	llist_for_each_safe(node, next, llist_del_all(&frameless)) {
		struct page *page = container_of((struct list_head *)node, struct page, lru);

		xen_free_ballooned_pages(1, &page);
	}
}
static DECLARE_WORK(inflater, inflate);

static void balloon_later(struct page *page)
{
	adjust_managed_page_count(page, -1);
	if (llist_add((struct llist_node *)&page->lru, &frameless))
		queue_work(system_unbound_wq, &inflater);
}

/* Between the two steps the pages have no frame, and would read as all ones. */
static int replace_frames(void *unused)
{
	unmap(batch.unmaps, batch.count);
	move_frames_or_die();
	return 0;
}

/* Fills pages with those that it has made private, and uses as many of the spares. */
static unsigned int give_back(unsigned long *pfns, unsigned int count, enum readers readers, struct page **spares, struct page **pages)
{
	guard(mutex)(&frames_lock);
	batch.count = 0;
	for (unsigned int i = 0; i < count; i++) {
		void *entry = xa_load(&borrowed, pfns[i]);
		struct page *page = pfn_to_page(pfns[i]), *spare = spares[batch.count];

		/* It may have been given back, and even borrowed again, since the caller looked. */
		if (!entry || (readers == NO_READERS && page_ref_count(page) != 1))
			continue;
		if (readers == LIVE_READERS)
			copy_page(page_address(spare), page_address(page));
		forget(page, upper_32_bits(xa_to_value(entry)));
		pages[batch.count] = page;
		prepare_unmap(&batch.unmaps[batch.count], page, lower_32_bits(xa_to_value(entry)));
		add_move(spare, page);
	}
	if (batch.count && readers == LIVE_READERS)
		stop_machine(replace_frames, NULL, NULL);
	else if (batch.count)
		replace_frames(NULL);
	account(-(long)batch.count);
	return batch.count;
}

/* Gives up to BATCH pages a frame of their own, if they are borrowed. Returns how many were. */
int make_private(unsigned long *pfns, unsigned int count, enum readers readers, gfp_t gfp)
{
	struct page *spares[BATCH], *pages[BATCH];
	unsigned int have = 0, used = 0;

	while (have < count && (spares[have] = alloc_page(gfp | __GFP_NOWARN)))
		have++;
	if (have == count)
		used = give_back(pfns, count, readers, spares, pages);
	for (unsigned int i = 0; i < used; i++) {
		balloon_later(spares[i]);
		put_page(pages[i]);
	}
	for (unsigned int i = used; i < have; i++)
		__free_page(spares[i]);
	return have == count ? used : -ENOMEM;
}

static int adopt_list(void)
{
	u32 *ranks = kvmalloc_array(DIV_ROUND_UP(slots.count, RANK_STEP), sizeof(*ranks), GFP_KERNEL), before = 0;

	if (!ranks)
		return -ENOMEM;
	bitmap_copy(slots.kept, slots.listed, slots.count);
	bitmap_copy(slots.intact, slots.fresh, slots.count);
	for (unsigned long slot = 0; slot < slots.count; slot += RANK_STEP) {
		ranks[slot / RANK_STEP] = before;
		before += bitmap_weight(slots.kept + BITS_TO_LONGS(slot), min_t(unsigned long, RANK_STEP, slots.count - slot));
	}
	kvfree(keeper.ranks);
	keeper.ranks = ranks;
	return 0;
}

int borrow_begin(domid_t domain, grant_ref_t first, bool first_time)
{
	struct gnttab_map_grant_ref map;
	struct page *anchor;
	int err;

	borrow_end();
	err = first_time ? adopt_list() : keeper.ranks ? 0 : -ENOENT;
	err = err ?: xen_alloc_ballooned_pages(1, &anchor);
	if (err)
		return err;
	keeper.domain = domain;
	keeper.first = first;
	prepare_map(&map, anchor, first);
	gnttab_batch_map(&map, 1);
	if (map.status != GNTST_okay) {
		xen_free_ballooned_pages(1, &anchor);
		return -ECONNREFUSED;
	}
	keeper.anchor = anchor;
	keeper.anchor_handle = map.handle;
	scoped_guard(mutex, &frames_lock)
		WRITE_ONCE(keeper.answers, true);
	return 0;
}

void borrow_end(void)
{
	struct gnttab_unmap_grant_ref op;

	scoped_guard(mutex, &frames_lock)
		WRITE_ONCE(keeper.answers, false);
	if (!keeper.anchor)
		return;
	prepare_unmap(&op, keeper.anchor, keeper.anchor_handle);
	unmap(&op, 1);
	xen_free_ballooned_pages(1, &keeper.anchor);
	keeper.anchor = NULL;
}

// SPDX-License-Identifier: GPL-2.0
/*
 * Gives back borrowed pages. One that its last user has copied or unmapped takes
 * none of the zone's memory, but counts against its container's limit until then.
 */
#include "frames.h"

#include <linux/list_lru.h>
#include <linux/pagemap.h>
#include <linux/sched/mm.h>
#include <linux/shrinker.h>

#define SWEEP_PERIOD (5 * HZ)

/* Looks at that many pages, from where the last call stopped, and frees those that only we hold. */
static unsigned long sweep_dead(unsigned long pages)
{
	static unsigned long cursor;
	unsigned long pfns[BATCH], pfn = READ_ONCE(cursor), freed = 0;
	unsigned int count = 0;

	while (pages--) {
		if (!xa_find_after(&borrowed, &pfn, ULONG_MAX, XA_PRESENT))
			pfn = 0;
		else if (page_ref_count(pfn_to_page(pfn)) == 1)
			pfns[count++] = pfn;
		if (count == BATCH || (count && !pages)) {
			freed += max(make_private(pfns, count, NO_READERS, GFP_NOIO | __GFP_NORETRY), 0);
			count = 0;
		}
		if (pages % 1024 == 0)
			cond_resched();
	}
	WRITE_ONCE(cursor, pfn);
	return freed;
}

static void sweep_all(struct work_struct *work)
{
	sweep_dead(READ_ONCE(borrowed_pages) + 1);
	sweep_soon();
}
static DECLARE_DEFERRABLE_WORK(sweeper, sweep_all);

void sweep_soon(void)
{
	if (READ_ONCE(borrowed_pages))
		queue_delayed_work(system_unbound_wq, &sweeper, SWEEP_PERIOD);
}

static unsigned long count_borrowed(struct shrinker *shrinker, struct shrink_control *control)
{
	return READ_ONCE(borrowed_pages);
}

static unsigned long scan_borrowed(struct shrinker *shrinker, struct shrink_control *control)
{
	return sweep_dead(control->nr_to_scan);
}

/*
 * A container that rewrites its heap would reach its limit long before the next
 * sweep. Its reclaim calls a shrinker only if it has an object on that
 * shrinker's list, so each has a token there.
 */
static struct list_lru tokens;
static struct kmem_cache *token_cache;
static DEFINE_XARRAY(token_holders);

int sweep_on_reclaim(struct mm_struct *mm)
{
	struct mem_cgroup *memcg, *before;
	struct list_head *token;
	unsigned long id;

	if (!token_cache)
		return -ENOMEM;
	memcg = get_mem_cgroup_from_mm(mm);
	id = cgroup_id(memcg->css.cgroup);
	token = xa_load(&token_holders, id);
	if (!token) {
		before = set_active_memcg(memcg);
		token = kmem_cache_alloc_lru(token_cache, &tokens, GFP_KERNEL_ACCOUNT | __GFP_RETRY_MAYFAIL);
		set_active_memcg(before);
		if (token) {
			INIT_LIST_HEAD(token);
			list_lru_add_obj(&tokens, token);
			/* A failure costs a second token. */
			xa_store(&token_holders, id, token, GFP_KERNEL);
		}
	}
	mem_cgroup_put(memcg);
	return token ? 0 : -ENOMEM;
}

int sweep_init(void)
{
	struct shrinker *shrinker = shrinker_alloc(SHRINKER_MEMCG_AWARE, KBUILD_MODNAME);

	if (!shrinker || list_lru_init_memcg(&tokens, shrinker)) {
		shrinker_free(shrinker);
		return -ENOMEM;
	}
	shrinker->count_objects = count_borrowed;
	shrinker->scan_objects = scan_borrowed;
	/* With this, a reclaim that frees nothing has looked at each page once. */
	shrinker->seeks = 8;
	shrinker->batch = 1024;
	shrinker_register(shrinker);
	token_cache = kmem_cache_create("edera_token", sizeof(struct list_head), 0, 0, NULL);
	return token_cache ? 0 : -ENOMEM;
}

/*
 * Reclaim would get to a page that has just become private only after all that
 * it cannot free. The end of writeback is what puts a page first in line.
 */
static void reclaim_next(struct folio *folio)
{
	bool clean;

	if (!folio_trylock(folio))
		return;
	clean = folio_test_swapcache(folio) && !folio_test_dirty(folio) && !folio_test_writeback(folio);
	if (clean) {
		folio_set_reclaim(folio);
		folio_start_writeback(folio);
	}
	folio_unlock(folio);
	if (clean)
		folio_end_writeback(folio);
}

/* Makes up to that many pages private, in use or not. */
int sweep_live(unsigned long most)
{
	unsigned long pfns[BATCH], pfn = 0;
	unsigned int count;
	int done;

	do {
		count = 0;
		scoped_guard(mutex, &frames_lock) {
			while (count < min_t(unsigned long, BATCH, most) && xa_find_after(&borrowed, &pfn, ULONG_MAX, XA_PRESENT)) {
				get_page(pfn_to_page(pfn));
				pfns[count++] = pfn;
			}
		}
		done = make_private(pfns, count, LIVE_READERS, GFP_KERNEL | __GFP_RETRY_MAYFAIL);
		for (unsigned int i = 0; i < count; i++) {
			reclaim_next(pfn_folio(pfns[i]));
			put_page(pfn_to_page(pfns[i]));
		}
		most -= count;
		cond_resched();
	} while (count && done >= 0);
	return min(done, 0);
}

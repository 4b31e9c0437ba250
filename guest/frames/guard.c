// SPDX-License-Identifier: GPL-2.0
/*
 * Makes pages private before they are used in a way that Xen forbids for a
 * borrowed frame. Linux has no notifier for either, so these run on entry to its
 * own functions, where they may sleep. Each is in another file than the caller
 * that matters, or a compiler could inline it there, and the guard never run.
 *
 * A pin, as O_DIRECT takes, needs nothing of us: Linux copies a page that is not
 * exclusive before it pins it.
 */
#include "frames.h"

#include <linux/ftrace.h>
#include <linux/sched/signal.h>

struct found {
	unsigned long pfns[BATCH];
	unsigned int count;
};

static int find_borrowed(pte_t *entry, unsigned long address, void *data)
{
	struct found *found = data;
	pte_t pte = ptep_get(entry);
	unsigned long pfn = pte_pfn(pte);

	if (pte_none(pte))
		return 0;
	if (!pte_present(pte)) {
		swp_entry_t swap = pte_to_swp_entry(pte);

		if (is_migration_entry(swap)) {
			pfn = swp_offset_pfn(swap);
		} else if (!non_swap_entry(swap) && swp_offset(swap) < slots.count) {
			/* It is not to be borrowed later, and readahead may have done so already. */
			clear_bit(swp_offset(swap), slots.fresh);
			pfn = xa_to_value(xa_load(&borrowed_slots, swp_offset(swap)));
		} else {
			return 0;
		}
	}
	if (xa_load(&borrowed, pfn))
		found->pfns[found->count++] = pfn;
	return 0;
}

/* The caller holds mmap_lock. */
static void keep_private(struct vm_area_struct *vma, unsigned long start, unsigned long end)
{
	if (!vma->anon_vma || is_vm_hugetlb_page(vma))
		return;
	for (; start < end; start += BATCH * PAGE_SIZE) {
		struct found found = {};
		int err;

		scoped_guard(mutex, &frames_lock)
			err = walk_ptes(vma->vm_mm, start, min(end, start + BATCH * PAGE_SIZE), find_borrowed, &found);
		/* An allocation this small fails only for a victim of the OOM killer. */
		if (err || make_private(found.pfns, found.count, LIVE_READERS, GFP_KERNEL) < 0) {
			send_sig(SIGKILL, current, 1);
			return;
		}
	}
}

/*
 * Before vma_set_page_prot(), which mprotect calls between changing the flags and
 * the page tables. Xen would crash the zone for running a borrowed frame.
 */
void guard_protection(struct vm_area_struct *vma)
{
	if (vma->vm_flags & VM_EXEC)
		keep_private(vma, vma->vm_start, vma->vm_end);
}

/*
 * Before get_user_pages_fast(), by which vmsplice and MSG_ZEROCOPY hand the page
 * itself to a driver. One that is to be written is copied in any case.
 */
void guard_references(unsigned long start, int count, unsigned int flags)
{
	struct mm_struct *mm = current->mm;
	struct vm_area_struct *vma;
	unsigned long end;

	if (!mm || count <= 0 || flags & FOLL_WRITE)
		return;
	start = untagged_addr(start) & PAGE_MASK;
	if (check_add_overflow(start, (unsigned long)count << PAGE_SHIFT, &end))
		return;
	VMA_ITERATOR(vmas, mm, start);

	mmap_read_lock(mm);
	for_each_vma_range(vmas, vma, end)
		keep_private(vma, max(start, vma->vm_start), min(end, vma->vm_end));
	mmap_read_unlock(mm);
}

static struct hook {
	char function[24];
	void (*entry)(void);
	struct ftrace_ops ops;
	bool installed;
} hooks[] = {
	{ "vma_set_page_prot", guard_protection_entry },
	{ "get_user_pages_fast", guard_references_entry },
};

/* A zone that has had no snapshot pays nothing. None may borrow if this fails. */
int guard_install(void)
{
	for (struct hook *hook = hooks; hook < hooks + ARRAY_SIZE(hooks); hook++) {
		char name[sizeof(hook->function)];
		int err;

		if (hook->installed)
			continue;
		err = ftrace_set_filter(&hook->ops, name, strscpy(name, hook->function), true) ?:
		      register_ftrace_direct(&hook->ops, (unsigned long)hook->entry);
		if (err) {
			pr_err("cannot guard %s: %d\n", hook->function, err);
			return err;
		}
		hook->installed = true;
	}
	return 0;
}

// SPDX-License-Identifier: GPL-2.0
/* Finds the slots that are safe to share, once the workload is frozen and paged out. */
#include "frames.h"

#include <linux/cgroup.h>
#include <linux/memory_hotplug.h>
#include <linux/pid_namespace.h>
#include <linux/sched/mm.h>
#include <linux/userfaultfd_k.h>

#define ATTEMPTS 5

struct marking {
	/* One user that is unsafe keeps a slot private for all. */
	unsigned long *vetoed;
	struct mm_struct *mm;
	bool safe;
};

/* Those of shmem and tmpfs, which are written in place, are in no page table. */
static int mark_pte(pte_t *entry, unsigned long address, void *data)
{
	struct marking *m = data;
	pte_t pte = ptep_get(entry);
	unsigned long slot;

	if (!is_swap_pte(pte) || non_swap_entry(pte_to_swp_entry(pte)))
		return 0;
	slot = swp_offset(pte_to_swp_entry(pte));
	if (slot >= slots.count)
		return 0;
	/* A privileged container may have added a swap device, with numbers of its own. */
	if (!m->safe || swp_type(pte_to_swp_entry(pte)) != 0) {
		__set_bit(slot, m->vetoed);
		return 0;
	}
	set_pte_at(m->mm, address, entry, pte_swp_clear_exclusive(pte));
	__set_bit(slot, slots.listed);
	return 0;
}

static int mark_mm(struct marking *m, bool frozen)
{
	struct vm_area_struct *vma;
	VMA_ITERATOR(vmas, m->mm, 0);
	int err = frozen ? sweep_on_reclaim(m->mm) : 0;

	mmap_read_lock(m->mm);
	for_each_vma(vmas, vma) {
		m->safe = frozen && !(vma->vm_flags & VM_EXEC) && !userfaultfd_armed(vma);
		if (!err && vma->anon_vma && !is_vm_hugetlb_page(vma))
			err = walk_ptes(m->mm, vma->vm_start, vma->vm_end, mark_pte, m);
	}
	mmap_read_unlock(m->mm);
	return err;
}

/* Returns the address space of the next process from *pid on, or NULL after the last. */
static struct mm_struct *next_mm(int *pid, bool *frozen)
{
	struct pid *found;

	guard(rcu)();
	while ((found = find_ge_pid(*pid, &init_pid_ns))) {
		struct task_struct *task = pid_task(found, PIDTYPE_PID);
		struct mm_struct *mm;

		*pid = pid_nr(found) + 1;
		/* A thread stands for its process only if the leader has exited. */
		if (!task || (!thread_group_leader(task) && READ_ONCE(task->group_leader->mm)))
			continue;
		*frozen = task_under_cgroup_hierarchy(task, workload->css.cgroup);
		mm = get_task_mm(task);
		if (mm)
			return mm;
	}
	return NULL;
}

/* A page that is still in memory could be mapped, and made exclusive, without a read. */
static void veto_cached(unsigned long *vetoed)
{
	for (int node = first_online_node; node < MAX_NUMNODES; node = next_online_node(node)) {
		for (unsigned long pfn = node_start_pfn(node); pfn < node_end_pfn(node); pfn++) {
			struct page *page = pfn_to_online_page(pfn);

			if (page && folio_test_swapcache(page_folio(page))) {
				unsigned long slot = swp_offset(page_swap_entry(page));

				if (slot < slots.count)
					__set_bit(slot, vetoed);
			}
			if (pfn % PAGES_PER_SECTION == 0)
				cond_resched();
		}
	}
}

static int mark_once(unsigned long *vetoed)
{
	unsigned long requests = disk_requests();
	struct marking m = { .vetoed = vetoed };
	int pid = 1, err = 0;
	bool frozen;

	bitmap_zero(slots.listed, slots.count);
	bitmap_zero(vetoed, slots.count);
	veto_cached(vetoed);
	while (!err && (m.mm = next_mm(&pid, &frozen))) {
		err = mark_mm(&m, frozen);
		mmput(m.mm);
	}
	bitmap_andnot(slots.listed, slots.listed, vetoed, slots.count);
	bitmap_and(slots.listed, slots.listed, slots.stored, slots.count);
	bitmap_copy(slots.fresh, slots.listed, slots.count);
	/* From here on a request clears its own bit. One before may have been missed. */
	smp_mb();
	return err ?: disk_requests() != requests ? -EAGAIN : 0;
}

long mark_slots(void)
{
	unsigned long *vetoed __free(kvfree) = kvcalloc(BITS_TO_LONGS(slots.count), sizeof(long), GFP_KERNEL);
	int err = vetoed ? -EAGAIN : -ENOMEM;

	for (int i = 0; i < ATTEMPTS && err == -EAGAIN; i++)
		err = mark_once(vetoed);
	err = err ?: disk_write_list();
	if (err) {
		bitmap_zero(slots.fresh, slots.count);
		return err;
	}
	return bitmap_weight(slots.listed, slots.count);
}

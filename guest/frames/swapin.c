// SPDX-License-Identifier: GPL-2.0
/*
 * edera-swapin maps pages from the swap disk many at a time.
 *
 * Linux reads such pages ahead, but maps each by a fault of its own. In a zone, a
 * fault costs several times as much as the mapping, since it passes through Xen.
 * So when a process works its way through memory that is on the swap disk, this
 * module maps the pages ahead of it. edera-init can also have a range mapped.
 * Pages are only ever read, as the process itself could have done.
 */
#include <linux/ftrace.h>
#include <linux/memcontrol.h>
#include <linux/module.h>
#include <linux/sched/mm.h>
#include <linux/swap.h>
#include <linux/swapops.h>
#include <linux/userfaultfd_k.h>

#include "walk.h"

/* The most pages that one fault maps. */
#define MOST_AHEAD 256

/* A run is a number of neighbouring pages, and the address after them. */
struct run {
	unsigned long pages, end;
};

static int extend_if_swapped(pte_t *entry, unsigned long address, void *data)
{
	struct run *run = data;
	pte_t pte = ptep_get(entry);

	if (address != run->end || !is_swap_pte(pte) || non_swap_entry(pte_to_swp_entry(pte)))
		return -ENOENT;
	run->pages++;
	run->end += PAGE_SIZE;
	return 0;
}

static int restart_unless_mapped(pte_t *entry, unsigned long address, void *data)
{
	struct run *run = data;

	if (address != run->end)
		run->pages = 0;
	run->pages = pte_present(ptep_get(entry)) ? run->pages + 1 : 0;
	run->end = address + PAGE_SIZE;
	return 0;
}

/* Counts the pages on the swap disk from start on, up to the end of their page table. */
static unsigned long swapped_from(struct vm_area_struct *vma, unsigned long start)
{
	unsigned long end = min3(start + MOST_AHEAD * PAGE_SIZE, ALIGN(start, PMD_SIZE), vma->vm_end);
	struct run run = { .end = start };

	walk_ptes(vma->vm_mm, start, end, extend_if_swapped, &run);
	return run.pages;
}

/* Counts the mapped pages just before end, up to most. */
static unsigned long mapped_before(struct vm_area_struct *vma, unsigned long end, unsigned long most)
{
	struct run run = {};

	most = min(most, (end - vma->vm_start) >> PAGE_SHIFT);
	walk_ptes(vma->vm_mm, end - most * PAGE_SIZE, end, restart_unless_mapped, &run);
	return run.end == end ? run.pages : 0;
}

/* A page that the process may never use must not get it throttled or killed. */
static bool has_room(unsigned long pages)
{
	guard(rcu)();
	for (struct mem_cgroup *group = mem_cgroup_from_task(current); group; group = parent_mem_cgroup(group)) {
		unsigned long bound = min(READ_ONCE(group->memory.high), READ_ONCE(group->memory.max));

		if (page_counter_read(&group->memory) + pages > bound)
			return false;
	}
	return true;
}

/*
 * A process gets as many pages ahead of its fault as it has behind it. So a scan
 * soon gets MOST_AHEAD at a time, and a process that picks single pages gets none.
 */
static unsigned long pages_ahead(struct vm_area_struct *vma, unsigned long page)
{
	unsigned long pages;

	if (!vma_is_anonymous(vma) || userfaultfd_armed(vma))
		return 0;
	pages = swapped_from(vma, page + PAGE_SIZE);
	if (pages)
		pages = mapped_before(vma, page, pages);
	return pages && has_room(pages) ? pages : 0;
}

/* It stops at the first page that cannot be mapped, which is left to a fault. */
static void map_pages(struct mm_struct *mm, unsigned long start, unsigned long pages)
{
	int locked = 1;

	if (mmap_read_lock_killable(mm))
		return;
	get_user_pages_remote(mm, start, pages, FOLL_ANON, NULL, &locked);
	if (locked)
		mmap_read_unlock(mm);
}

static vm_fault_t fault_and_map_ahead(struct vm_area_struct *vma, unsigned long address, unsigned int flags, struct pt_regs *regs)
{
	vm_fault_t result = handle_mm_fault(vma, address, flags, regs);
	unsigned long page = address & PAGE_MASK, pages;

	/* After a retry or a completion the lock has been released, and the VMA may be gone. */
	if (result & (VM_FAULT_RETRY | VM_FAULT_COMPLETED | VM_FAULT_ERROR))
		return result;
	pages = pages_ahead(vma, page);
	if (!pages)
		return result;
	if (flags & FAULT_FLAG_VMA_LOCK)
		vma_end_read(vma);
	else
		mmap_read_unlock(current->mm);
	map_pages(current->mm, page + PAGE_SIZE, pages);
	return result | VM_FAULT_COMPLETED;
}

/* Only the CPU's own faults from user mode are wrapped. Their handler knows VM_FAULT_COMPLETED. */
static void notrace redirect(unsigned long ip, unsigned long caller, struct ftrace_ops *ops, struct ftrace_regs *regs)
{
	unsigned int flags = ftrace_regs_get_argument(regs, 2);

	if (flags & FAULT_FLAG_USER && !within_module(caller, THIS_MODULE))
		ftrace_regs_set_instruction_pointer(regs, (unsigned long)fault_and_map_ahead);
}

static struct ftrace_ops wrapper = {
	.func = redirect,
	.flags = FTRACE_OPS_FL_IPMODIFY | FTRACE_OPS_FL_PERMANENT,
};

static int map_range(const char *text, const struct kernel_param *parameter)
{
	unsigned long start, length;
	struct task_struct *task;
	struct mm_struct *mm;
	int pid;

	if (sscanf(text, "%d %lu %lu", &pid, &start, &length) != 3)
		return -EINVAL;
	scoped_guard(rcu) {
		task = pid_task(find_vpid(pid), PIDTYPE_PID);
		mm = task ? get_task_mm(task) : NULL;
	}
	if (!mm)
		return -ESRCH;
	map_pages(mm, start, length >> PAGE_SHIFT);
	mmput(mm);
	return 0;
}

static const struct kernel_param_ops map_ops = { .set = map_range };
module_param_cb(map, &map_ops, NULL, 0200);
MODULE_PARM_DESC(map, "Takes a process id, an address and a length, and maps that range into the process");

static int __init swapin_init(void)
{
	return ftrace_set_filter_ip(&wrapper, (unsigned long)handle_mm_fault, false, false) ?: register_ftrace_function(&wrapper);
}
module_init(swapin_init);

MODULE_DESCRIPTION("Maps pages from the swap disk many at a time");
MODULE_LICENSE("GPL");

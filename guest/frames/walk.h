/* SPDX-License-Identifier: GPL-2.0 */
#ifndef EDERA_WALK_H
#define EDERA_WALK_H

#include <linux/mm.h>
#include <linux/sched.h>

static inline bool has_page_table(struct mm_struct *mm, unsigned long address)
{
	pgd_t *pgd = pgd_offset(mm, address);
	p4d_t *p4d = pgd_none(*pgd) ? NULL : p4d_offset(pgd, address);
	pud_t *pud = !p4d || p4d_none(*p4d) ? NULL : pud_offset(p4d, address);
	pmd_t pmd;

	if (!pud || pud_none(*pud) || pud_leaf(*pud))
		return false;
	pmd = pmdp_get_lockless(pmd_offset(pud, address));
	return pmd_present(pmd) && !pmd_leaf(pmd);
}

/* Visits the entries of the page tables that exist. The caller holds mmap_lock, or the lock of the range's VMA. */
static inline int walk_ptes(struct mm_struct *mm, unsigned long start, unsigned long end, pte_fn_t visit, void *data)
{
	int err = 0;

	for (unsigned long next; start < end && !err; start = next) {
		next = pmd_addr_end(start, end);
		if (has_page_table(mm, start))
			err = apply_to_page_range(mm, start, next - start, visit, data);
		cond_resched();
	}
	return err;
}

#endif

// SPDX-License-Identifier: GPL-2.0
/*
 * edera-limit shows a program its memory limit as the machine's memory.
 *
 * A zone is only as large as its workload is now, so a runtime that sizes itself by
 * sysinfo() or /proc/meminfo would never use its limit. Both take their figures from
 * si_meminfo() and si_mem_available(), which this module wraps. It also wraps the function
 * that prints /proc/meminfo, because programs subtract the caches there from the total.
 * Linux itself, and every task in the root cgroup, still go by the real figures.
 * edera-init is such a task.
 */
#include <linux/cgroup.h>
#include <linux/fs.h>
#include <linux/ftrace.h>
#include <linux/memcontrol.h>
#include <linux/mm.h>
#include <linux/module.h>
#include <linux/seq_file.h>

static unsigned long pages;
module_param(pages, ulong, 0644);
MODULE_PARM_DESC(pages, "What the whole workload may use, or 0 if that is not known yet");

/* All are in pages. */
struct view {
	unsigned long total, free, available;
};

static unsigned long minus(unsigned long a, unsigned long b)
{
	return a - min(a, b);
}

static unsigned long page_cache(struct mem_cgroup *top)
{
	struct cgroup_subsys_state *css;
	unsigned long sum = 0;
	int node, zone;

	css_for_each_descendant_pre(css, &top->css) {
		for_each_online_node(node) {
			struct lruvec *lists = &mem_cgroup_from_css(css)->nodeinfo[node]->lruvec;

			for (zone = 0; zone < MAX_NR_ZONES; zone++) {
				sum += mem_cgroup_get_zone_lru_size(lists, LRU_INACTIVE_FILE, zone);
				sum += mem_cgroup_get_zone_lru_size(lists, LRU_ACTIVE_FILE, zone);
			}
		}
	}
	return sum;
}

/* Memory on the swap disk is in use too. A page that has been read back is charged twice. */
static unsigned long in_use(struct mem_cgroup *group)
{
	unsigned long paged = minus(page_counter_read(&group->swap), global_node_page_state(NR_SWAPCACHE));

	return page_counter_read(&group->memory) + paged;
}

/* The workload's own memory.max follows the zone's size, so the parameter stands in for it. */
static unsigned long limit_of(struct mem_cgroup *group)
{
	if (group->css.cgroup->level == 1)
		return READ_ONCE(pages) ?: PAGE_COUNTER_MAX;
	return READ_ONCE(group->memory.max);
}

/* Reports whether the current task has a limit. */
static bool look(struct view *view)
{
	struct mem_cgroup *group;

	*view = (struct view){ PAGE_COUNTER_MAX, PAGE_COUNTER_MAX, PAGE_COUNTER_MAX };
	guard(rcu)();
	for (group = mem_cgroup_from_task(current); group && group->css.parent; group = parent_mem_cgroup(group)) {
		unsigned long limit = limit_of(group), used;

		if (limit == PAGE_COUNTER_MAX)
			continue;
		used = in_use(group);
		view->total = min(view->total, limit);
		view->free = min(view->free, minus(limit, used));
		view->available = min(view->available, minus(limit, minus(used, page_cache(group))));
	}
	return view->total != PAGE_COUNTER_MAX;
}

/* No wrapper may end in its call of the original, which redirect() tells by its caller. */
static void limited_meminfo(struct sysinfo *info)
{
	struct view view;

	si_meminfo(info);
	if (look(&view)) {
		info->totalram = view.total;
		info->freeram = view.free;
		info->bufferram = 0;
		info->sharedram = 0;
	}
}

static long limited_available(void)
{
	long real = si_mem_available();
	struct view view;

	return look(&view) ? view.available : real;
}

/* Puts a smaller number of pages in place of the figure that follows a label. */
static void lower_figure(struct seq_file *file, const char *label, unsigned long value)
{
	char *figure = strnstr(file->buf, label, file->count), *unit;
	int width;

	if (!figure)
		return;
	figure += strlen(label);
	unit = strnstr(figure, " kB", file->buf + file->count - figure);
	if (!unit)
		return;
	width = unit - figure;
	snprintf(figure, width + 1, "%*lu", width, value << (PAGE_SHIFT - 10));
	*unit = ' ';
}

static int (*show_meminfo)(struct seq_file *file, void *unused);

static int limited_show(struct seq_file *file, void *unused)
{
	int error = show_meminfo(file, unused);
	struct view view;

	if (!error && look(&view)) {
		lower_figure(file, "\nCached:", minus(view.available, view.free));
		lower_figure(file, "\nSReclaimable:", 0);
	}
	return error;
}

/* ftrace's call is a function's first instruction, or follows an ENDBR. */
static __always_inline bool enters(unsigned long ip, void *function)
{
	return ip - (unsigned long)function < 8;
}

static void notrace redirect(unsigned long ip, unsigned long caller, struct ftrace_ops *ops, struct ftrace_regs *regs)
{
	void *wrapper = limited_show;

	if (!in_task() || within_module(caller, THIS_MODULE))
		return;
	if (enters(ip, si_meminfo))
		wrapper = limited_meminfo;
	else if (enters(ip, si_mem_available))
		wrapper = limited_available;
	ftrace_regs_set_instruction_pointer(regs, (unsigned long)wrapper);
}

static struct ftrace_ops wrappers = {
	.func = redirect,
	.flags = FTRACE_OPS_FL_IPMODIFY | FTRACE_OPS_FL_PERMANENT,
};

static int __init wrap(void)
{
	unsigned long functions[] = { (unsigned long)si_meminfo, (unsigned long)si_mem_available, (unsigned long)show_meminfo };

	return ftrace_set_filter_ips(&wrappers, functions, ARRAY_SIZE(functions), false, false) ?:
	       register_ftrace_function(&wrappers);
}

static int __init limit_init(void)
{
	/* Linux does not export the function that prints this file, but the open file points to it. */
	struct file *meminfo = filp_open("/proc/meminfo", O_RDONLY, 0);

	if (IS_ERR(meminfo))
		return PTR_ERR(meminfo);
	show_meminfo = ((struct seq_file *)meminfo->private_data)->op->show;
	filp_close(meminfo, NULL);
	return wrap();
}
module_init(limit_init);

MODULE_DESCRIPTION("Shows programs their memory limit as the machine's memory");
MODULE_LICENSE("GPL");

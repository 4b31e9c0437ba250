//go:build xen

#define _GNU_SOURCE
#include <dlfcn.h>
#include <errno.h>
#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>

#include <libxl.h>
#include <libxl_event.h>
#include <xenctrl.h>
#include <xenforeignmemory.h>
#include <xenguest.h>
#include <xenstore.h>

#include "glue.h"

// The libraries are loaded on first use. A program thus starts on a machine
// without Xen and can say so, and the shim's short-lived runs, one for each
// container, do not pay for loading some twenty libraries.
#define FUNCTIONS(X) \
	X(libxl_ctx_alloc) X(libxl_ctx_free) X(libxl_ao_abort) \
	X(libxl_childproc_setmode) X(libxl_childproc_sigchld_occurred) \
	X(libxl_physinfo_init) X(libxl_get_physinfo) X(libxl_physinfo_dispose) \
	X(libxl_domain_config_init) X(libxl_domain_config_from_json) X(libxl_domain_config_dispose) \
	X(libxl_domain_create_new) X(libxl_domain_unpause) X(libxl_domain_destroy) \
	X(libxl_domain_pause) X(libxl_domain_suspend) X(libxl_domain_resume) X(libxl_domain_create_restore) \
	X(libxl_domain_restore_params_init) X(libxl_domain_restore_params_dispose) \
	X(libxl_get_version_info) X(libxl_domain_sched_params_init) \
	X(libxl_domain_sched_params_get) X(libxl_domain_sched_params_set) \
	X(xc_domain_getinfolist) X(xc_domain_getinfo_single) X(xc_maximum_ram_page) X(xc_domain_nr_gpfns) \
	X(xc_cpu_policy_init) X(xc_cpu_policy_destroy) X(xc_cpu_policy_get_domain) X(xc_cpu_policy_serialise) \
	X(xc_interface_open) X(xc_interface_close) X(xc_domain_setmaxmem) \
	X(xc_get_paging_mempool_size) X(xc_set_paging_mempool_size) \
	X(xenforeignmemory_open) X(xenforeignmemory_close) \
	X(xenforeignmemory_map_resource) X(xenforeignmemory_unmap_resource) \
	X(xs_directory) X(xs_transaction_start) X(xs_transaction_end) X(xs_rm) X(xs_mkdir) X(xs_set_permissions) \
	X(xs_open) X(xs_close) X(xs_read) X(xs_write) X(xs_watch) X(xs_unwatch) X(xs_fileno) X(xs_check_watch)

static struct {
#define DECLARE(name) __typeof__(name) *name;
	FUNCTIONS(DECLARE)
} lib;

const char *edera_load(const char *release) {
	char soname[64];
	snprintf(soname, sizeof soname, "libxenlight.so.%s", release);
	// A handle also finds the symbols of the libraries that libxl depends on.
	void *handle = dlopen(soname, RTLD_LAZY);
	if (!handle)
		return strdup(dlerror());
#define RESOLVE(name) if (!(lib.name = dlsym(handle, #name))) return strdup(dlerror());
	FUNCTIONS(RESOLVE)
	return NULL;
}

struct edera_xen {
	xentoollog_logger logger; // First, so that a logger is its edera_xen.
	pthread_mutex_t log_mutex;
	char log[1024];
	libxl_ctx *ctx;
	xc_interface *xc;
	// A handle with a watch gets each reply through a thread of its own, which is slower.
	struct xs_handle *xs, *watches;
};

// keep_error collects the first errors, which are the ones that name the cause.
// libxl also logs from children that it has forked, where Go cannot be called
// and a mutex may be held for ever.
static void keep_error(xentoollog_logger *logger, xentoollog_level level, int errnoval,
		const char *context, const char *format, va_list args) {
	edera_xen *x = (edera_xen *)logger;
	if (level < XTL_ERROR || pthread_mutex_trylock(&x->log_mutex) != 0)
		return;
	char message[256];
	vsnprintf(message, sizeof message, format, args);
	size_t used = strlen(x->log);
	snprintf(x->log + used, sizeof x->log - used, "%s%s%s%s", used ? "; " : "", message,
		errnoval > 0 ? ": " : "", errnoval > 0 ? strerror(errnoval) : "");
	pthread_mutex_unlock(&x->log_mutex);
}

// fail logs errno, for a call that has not done so itself.
static int fail(edera_xen *x, const char *format, ...) {
	va_list args;
	va_start(args, format);
	keep_error(&x->logger, XTL_ERROR, errno, NULL, format, args);
	va_end(args);
	return ERROR_FAIL;
}

void edera_take_log(edera_xen *x, char *buf, size_t size) {
	pthread_mutex_lock(&x->log_mutex);
	snprintf(buf, size, "%s", x->log);
	x->log[0] = 0;
	pthread_mutex_unlock(&x->log_mutex);
}

int edera_open(edera_xen **out) {
	// By default libxl installs a SIGCHLD handler, which Go does not survive.
	static const libxl_childproc_hooks hooks = {.chldowner = libxl_sigchld_owner_mainloop};

	edera_xen *x = *out = calloc(1, sizeof *x);
	if (!x)
		abort();
	x->logger.vmessage = keep_error;
	pthread_mutex_init(&x->log_mutex, NULL);
	int rc = lib.libxl_ctx_alloc(&x->ctx, LIBXL_VERSION, 0, &x->logger);
	if (rc)
		return rc;
	lib.libxl_childproc_setmode(x->ctx, &hooks, NULL);
	x->xc = lib.xc_interface_open(&x->logger, NULL, 0);
	x->xs = lib.xs_open(0);
	x->watches = lib.xs_open(0);
	return x->xc && x->xs && x->watches ? 0 : ERROR_FAIL;
}

void edera_close(edera_xen *x) {
	if (x->xs)
		lib.xs_close(x->xs);
	if (x->watches)
		lib.xs_close(x->watches);
	if (x->xc)
		lib.xc_interface_close(x->xc);
	lib.libxl_ctx_free(x->ctx);
	free(x);
}

void edera_sigchld(edera_xen *x) { lib.libxl_childproc_sigchld_occurred(x->ctx); }

int edera_host_info(edera_xen *x, edera_host *host) {
	const libxl_version_info *version = lib.libxl_get_version_info(x->ctx);
	unsigned long last_frame;
	if (!version || lib.xc_maximum_ram_page(x->xc, &last_frame))
		return ERROR_FAIL;
	libxl_physinfo info;
	lib.libxl_physinfo_init(&info);
	int rc = lib.libxl_get_physinfo(x->ctx, &info);
	*host = (edera_host){
		.cpus = info.nr_cpus,
		.total_kib = info.total_pages * (XC_PAGE_SIZE / 1024),
		.free_kib = (info.free_pages + info.scrub_pages) * (XC_PAGE_SIZE / 1024),
		.last_frame = last_frame,
		.hvm = info.cap_hvm && (info.cap_hap || info.cap_shadow),
		.cmdline = version->commandline,
	};
	lib.libxl_physinfo_dispose(&info);
	return rc;
}

static edera_domain flatten(const xc_domaininfo_t *info) {
	bool shutdown = info->flags & XEN_DOMINF_shutdown;
	unsigned int reason = info->flags >> XEN_DOMINF_shutdownshift & XEN_DOMINF_shutdownmask;
	edera_domain d = {
		.domid = info->domain,
		.vcpus = info->max_vcpu_id + 1,
		.online_vcpus = info->nr_online_vcpus,
		.current_kib = info->tot_pages * (XC_PAGE_SIZE / 1024),
		.max_kib = info->max_pages * (XC_PAGE_SIZE / 1024),
		.cpu_nanos = info->cpu_time,
		.pv = !(info->flags & XEN_DOMINF_hvm_guest),
		.paused = info->flags & XEN_DOMINF_paused,
		.blocked = info->flags & XEN_DOMINF_blocked,
		.dying = info->flags & XEN_DOMINF_dying,
		.shutdown = shutdown,
		.crashed = shutdown && reason == SHUTDOWN_crash,
		.suspended = shutdown && reason == SHUTDOWN_suspend,
	};
	memcpy(d.uuid, info->handle, sizeof d.uuid);
	return d;
}

// These two do not use libxl, which would make one more hypercall for each domain, to ask for its
// security label. A batch fits into one page, since libxc reuses only buffers of that size.
int edera_list(edera_xen *x, edera_domain **list, int *count) {
	enum { BATCH = XC_PAGE_SIZE / sizeof(xc_domaininfo_t) };
	xc_domaininfo_t infos[BATCH];
	*list = NULL;
	*count = 0;
	for (uint32_t next = 0;; next = infos[BATCH - 1].domain + 1) {
		int got = lib.xc_domain_getinfolist(x->xc, next, BATCH, infos);
		if (got < 0)
			return fail(x, "ask Xen");
		edera_domain *longer = reallocarray(*list, *count + BATCH, sizeof **list);
		if (!longer)
			return fail(x, "make the list");
		*list = longer;
		for (int i = 0; i < got; i++)
			longer[(*count)++] = flatten(&infos[i]);
		if (got < BATCH)
			return 0;
	}
}

int edera_info(edera_xen *x, uint32_t domid, edera_domain *domain, bool *found) {
	xc_domaininfo_t info;
	*found = lib.xc_domain_getinfo_single(x->xc, domid, &info) == 0;
	if (*found)
		*domain = flatten(&info);
	return *found || errno == ESRCH ? 0 : fail(x, "ask Xen");
}

int edera_create(edera_xen *x, const char *json, int saved_fd, uint32_t *domid) {
	libxl_domain_config config;
	libxl_domain_restore_params params;
	lib.libxl_domain_config_init(&config);
	lib.libxl_domain_restore_params_init(&params);
	params.stream_version = 2;
	int rc = lib.libxl_domain_config_from_json(x->ctx, &config, json);
	if (!rc && saved_fd < 0)
		rc = lib.libxl_domain_create_new(x->ctx, &config, domid, NULL, NULL);
	else if (!rc)
		rc = lib.libxl_domain_create_restore(x->ctx, &config, domid, saved_fd, -1, &params, NULL, NULL);
	lib.libxl_domain_restore_params_dispose(&params);
	lib.libxl_domain_config_dispose(&config);
	return rc;
}

int edera_save(edera_xen *x, uint32_t domid, int fd) { return lib.libxl_domain_suspend(x->ctx, domid, fd, 0, NULL); }

void edera_abort(edera_xen *x) { lib.libxl_ao_abort(x->ctx, NULL); }

int edera_resume(edera_xen *x, uint32_t domid) {
	// The guest is told that the suspend was cancelled, and reconnects nothing.
	return lib.libxl_domain_resume(x->ctx, domid, 1, NULL);
}

int edera_pause(edera_xen *x, uint32_t domid) { return lib.libxl_domain_pause(x->ctx, domid, NULL); }

int edera_unpause(edera_xen *x, uint32_t domid) { return lib.libxl_domain_unpause(x->ctx, domid, NULL); }

int edera_destroy(edera_xen *x, uint32_t domid) { return lib.libxl_domain_destroy(x->ctx, domid, NULL); }

int edera_set_max_memory(edera_xen *x, uint32_t domid, uint64_t kib) {
	// The slack that libxl gives every domain for its grant tables and rings.
	const uint64_t slack_kib = 1024;
	return lib.xc_domain_setmaxmem(x->xc, domid, kib + slack_kib) ? ERROR_FAIL : 0;
}

int edera_grow_paging_pool(edera_xen *x, uint32_t domid, uint64_t bytes) {
	uint64_t now;
	if (lib.xc_get_paging_mempool_size(x->xc, domid, &now))
		return ERROR_FAIL;
	return now < bytes && lib.xc_set_paging_mempool_size(x->xc, domid, bytes) ? ERROR_NOMEM : 0;
}

int edera_set_cpu(edera_xen *x, uint32_t domid, int weight, int cap) {
	libxl_domain_sched_params params;
	lib.libxl_domain_sched_params_init(&params);
	params.weight = weight;
	params.cap = cap;
	return lib.libxl_domain_sched_params_set(x->ctx, domid, &params);
}

int edera_weight(edera_xen *x, uint32_t domid, int *weight) {
	libxl_domain_sched_params params;
	int rc = lib.libxl_domain_sched_params_get(x->ctx, domid, &params);
	*weight = params.weight;
	return rc;
}

int edera_count_frames(edera_xen *x, uint32_t domid, uint64_t *frames) {
	xen_pfn_t count = 0;
	int rc = lib.xc_domain_nr_gpfns(x->xc, domid, &count);
	*frames = count;
	return rc < 0 ? ERROR_FAIL : 0;
}

int edera_cpuid(edera_xen *x, uint32_t domid, void *leaves, uint32_t *count) {
	xc_cpu_policy_t *policy = lib.xc_cpu_policy_init();
	if (!policy)
		return ERROR_NOMEM;
	bool failed = lib.xc_cpu_policy_get_domain(x->xc, domid, policy) ||
		lib.xc_cpu_policy_serialise(x->xc, policy, leaves, count, NULL, NULL);
	lib.xc_cpu_policy_destroy(policy);
	return failed ? ERROR_FAIL : 0;
}

int64_t edera_count_mapped(uint32_t domid, uint32_t first, uint32_t count) {
	const uint64_t per_frame = XC_PAGE_SIZE / sizeof(grant_entry_v1_t), skip = first % per_frame;
	xenforeignmemory_handle *memory = lib.xenforeignmemory_open(NULL, 0);
	if (!memory)
		return -1;
	void *table = NULL;
	xenforeignmemory_resource_handle *resource = lib.xenforeignmemory_map_resource(memory, domid,
		XENMEM_resource_grant_table, XENMEM_resource_grant_table_id_shared,
		first / per_frame, (skip + count + per_frame - 1) / per_frame, &table, PROT_READ, 0);
	int failure = errno;
	int64_t mapped = resource ? 0 : -1;
	// Xen sets this flag for as long as a grant is mapped.
	for (uint64_t i = 0; resource && i < count; i++)
		mapped += !!(((const volatile grant_entry_v1_t *)table)[skip + i].flags & GTF_reading);
	lib.xenforeignmemory_unmap_resource(memory, resource);
	lib.xenforeignmemory_close(memory);
	errno = failure;
	return mapped;
}

uint32_t edera_begin(edera_xen *x) { return lib.xs_transaction_start(x->xs); }

bool edera_end(edera_xen *x, uint32_t transaction, bool abort) { return lib.xs_transaction_end(x->xs, transaction, abort); }

bool edera_new_directory(edera_xen *x, uint32_t transaction, const char *path, uint32_t owner, uint32_t reader) {
	// The first entry names the owner, and says what all other domains may do.
	struct xs_permissions permissions[] = {{owner, XS_PERM_NONE}, {reader, XS_PERM_READ}};
	return (lib.xs_rm(x->xs, transaction, path) || errno == ENOENT) && lib.xs_mkdir(x->xs, transaction, path) &&
		lib.xs_set_permissions(x->xs, transaction, path, permissions, 2);
}

bool edera_write(edera_xen *x, uint32_t transaction, const char *path, const char *value) {
	return lib.xs_write(x->xs, transaction, path, value, strlen(value));
}

char *edera_read(edera_xen *x, const char *path) {
	unsigned int length;
	return lib.xs_read(x->xs, XBT_NULL, path, &length);
}

char **edera_directory(edera_xen *x, const char *path, unsigned int *count) {
	return lib.xs_directory(x->xs, XBT_NULL, path, count);
}

int edera_watch_domains(edera_xen *x) {
	return lib.xs_watch(x->watches, "@releaseDomain", "edera") ? lib.xs_fileno(x->watches) : -1;
}

bool edera_watch_disks(edera_xen *x, const char *path) { return lib.xs_watch(x->watches, path, "disks"); }

void edera_unwatch_disks(edera_xen *x, const char *path) { lib.xs_unwatch(x->watches, path, "disks"); }

unsigned int edera_clear_watch(edera_xen *x) {
	unsigned int of_disks = 0;
	for (char **event; (event = lib.xs_check_watch(x->watches)); free(event))
		of_disks += !strcmp(event[XS_WATCH_TOKEN], "disks");
	return of_disks;
}

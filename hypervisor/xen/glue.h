//go:build xen

// A flat view of libxl for Go. Functions that return int give 0 or a negative
// libxl error, whose explanation edera_take_log then has.

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

typedef struct edera_xen edera_xen;

typedef struct {
	uint8_t uuid[16];
	uint32_t domid, vcpus, online_vcpus;
	uint64_t current_kib, max_kib, cpu_nanos;
	bool pv, paused, blocked, dying, shutdown, crashed, suspended;
} edera_domain;

typedef struct {
	uint32_t cpus;
	uint64_t total_kib, free_kib, last_frame;
	bool hvm;
	// It is valid until edera_close.
	const char *cmdline;
} edera_host;

// edera_load returns NULL, or why the libraries of that release cannot be used.
const char *edera_load(const char *release);

// edera_open sets *x even when it fails, for edera_take_log and edera_close.
int edera_open(edera_xen **x);
void edera_close(edera_xen *x);
void edera_take_log(edera_xen *x, char *buf, size_t size);
void edera_sigchld(edera_xen *x);

int edera_host_info(edera_xen *x, edera_host *host);
// The caller frees *list, also after a failure.
int edera_list(edera_xen *x, edera_domain **list, int *count);
// *found is false for a number that is not in use.
int edera_info(edera_xen *x, uint32_t domid, edera_domain *domain, bool *found);

// saved_fd is -1 for a domain that is to boot.
int edera_create(edera_xen *x, const char *json, int saved_fd, uint32_t *domid);
int edera_save(edera_xen *x, uint32_t domid, int fd);
// edera_abort asks a call that is in progress on another thread to fail, if there is one.
void edera_abort(edera_xen *x);
int edera_resume(edera_xen *x, uint32_t domid);
int edera_pause(edera_xen *x, uint32_t domid);
int edera_unpause(edera_xen *x, uint32_t domid);
int edera_destroy(edera_xen *x, uint32_t domid);
int edera_set_max_memory(edera_xen *x, uint32_t domid, uint64_t kib);
int edera_grow_paging_pool(edera_xen *x, uint32_t domid, uint64_t bytes);
// A cap of -1 stays as it is.
int edera_set_cpu(edera_xen *x, uint32_t domid, int weight, int cap);
int edera_weight(edera_xen *x, uint32_t domid, int *weight);
// *frames is one above the highest frame that the domain has used.
int edera_count_frames(edera_xen *x, uint32_t domid, uint64_t *frames);
// leaves has room for *count of Xen's xen_cpuid_leaf_t, and *count says how many it then has.
int edera_cpuid(edera_xen *x, uint32_t domid, void *leaves, uint32_t *count);

// These set errno instead. The caller frees what edera_read and edera_directory return.
int64_t edera_count_mapped(uint32_t domid, uint32_t first, uint32_t count);
// edera_begin returns a transaction of xenstore, or 0. To the others, 0 means none.
uint32_t edera_begin(edera_xen *x);
bool edera_end(edera_xen *x, uint32_t transaction, bool abort);
// edera_new_directory replaces what is at path. owner may write there, and reader may read.
bool edera_new_directory(edera_xen *x, uint32_t transaction, const char *path, uint32_t owner, uint32_t reader);
bool edera_write(edera_xen *x, uint32_t transaction, const char *path, const char *value);
char *edera_read(edera_xen *x, const char *path);
char **edera_directory(edera_xen *x, const char *path, unsigned int *count);
// edera_watch_domains returns a descriptor that is readable from the moment
// some domain stops until edera_clear_watch.
int edera_watch_domains(edera_xen *x);
// With this, that descriptor is also readable when path, which is a disk's state, changes.
bool edera_watch_disks(edera_xen *x, const char *path);
void edera_unwatch_disks(edera_xen *x, const char *path);
// It returns how many of the events were those of disks.
unsigned int edera_clear_watch(edera_xen *x);

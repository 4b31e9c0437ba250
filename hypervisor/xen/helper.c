//go:build xen

// libxl runs a helper program for each save and restore, and LIBXL_SAVE_HELPER
// names that program. It names this one, which sets limits and then becomes the
// real helper. That happens before Go's runtime starts.

#define _GNU_SOURCE
#include <errno.h>
#include <fcntl.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/resource.h>
#include <unistd.h>

static void fail(const char *what) {
	fprintf(stderr, "start libxl's save helper: %s: %s\n", what, strerror(errno));
	_exit(1);
}

static void limit(int resource, rlim_t most) {
	if (setrlimit(resource, &(struct rlimit){most, most}))
		fail("setrlimit");
}

// glibc passes a constructor the arguments of main.
__attribute__((constructor)) static void become_helper(int argc, char **argv) {
	if (argc < 2 || (strcmp(argv[1], "--save-domain") && strcmp(argv[1], "--restore-domain")))
		return;
	const char *terms = getenv("EDERA_SAVE_HELPER");
	unsigned long memory, addresses, file;
	unsigned int seconds;
	char clock[5];
	int path = 0;
	if (!terms || sscanf(terms, "%lu %lu %lu %u %4s %n", &memory, &addresses, &file, &seconds, clock, &path) != 5)
		return;

	// A shim is all but exempt from the OOM killer. This is to be its first victim.
	int score = open("/proc/self/oom_score_adj", O_WRONLY | O_CLOEXEC);
	if (score < 0 || write(score, "1000", 4) != 4)
		fail("oom_score_adj");
	limit(RLIMIT_DATA, memory);
	limit(RLIMIT_AS, addresses);
	limit(RLIMIT_FSIZE, file);
	limit(RLIMIT_CORE, 0);
	sigset_t none;
	sigemptyset(&none);
	sigprocmask(SIG_SETMASK, &none, NULL);
	if (strcmp(clock, "cpu") == 0)
		limit(RLIMIT_CPU, seconds);
	else
		alarm(seconds);
	argv[0] = (char *)terms + path;
	execv(argv[0], argv);
	fail(argv[0]);
}

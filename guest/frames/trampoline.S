/* SPDX-License-Identifier: GPL-2.0 */
/* Calls a guard with the arguments of the function that ftrace has entered, and keeps them for it. */
#include <linux/linkage.h>
#include <asm/ibt.h>
#include <asm/nospec-branch.h>

.macro ENTRY_OF guard
SYM_FUNC_START(\guard\()_entry)
	ENDBR
	CALL_DEPTH_ACCOUNT
	.irp register, rdi, rsi, rdx, rcx, r8, r9
	push %\register
	.endr
	call \guard
	.irp register, r9, r8, rcx, rdx, rsi, rdi
	pop %\register
	.endr
	RET
SYM_FUNC_END(\guard\()_entry)
.endm

	.text
ENTRY_OF guard_protection
ENTRY_OF guard_references

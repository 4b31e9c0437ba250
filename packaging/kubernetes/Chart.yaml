apiVersion: v2
name: edera
description: Sandboxes for AI agents, in Xen domains that can be suspended and forked
type: application
# "make dist" sets both.
version: 0.0.0
appVersion: devel
kubeVersion: ">=1.32.0-0"

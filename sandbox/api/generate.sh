#!/bin/bash
# Regenerates the resources' copy methods, and their definitions for Kubernetes.
set -euo pipefail
cd "$(dirname "$0")"
go run sigs.k8s.io/controller-tools/cmd/controller-gen@v0.23.0 object crd paths=./v1alpha1 output:crd:dir=../../packaging/kubernetes/crds

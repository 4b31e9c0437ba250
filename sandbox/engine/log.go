package engine

import (
	"context"

	"github.com/containerd/log"

	api "github.com/edera-shim/edera/sandbox/api/v1alpha1"
	"github.com/edera-shim/edera/sandbox/resource"
)

// Log writes a line for a call of Engine.Notify.
func Log(ctx context.Context, o api.Object, warning bool, reason, message string) {
	level := log.InfoLevel
	if warning {
		level = log.WarnLevel
	}
	line := reason
	if message != "" {
		line += ": " + message
	}
	log.G(ctx).WithField(resource.KindOf(o), o.GetNamespace()+"/"+o.GetName()).Log(level, line)
}

package controller

import (
	"bytes"
	"context"
	"encoding/json"
	"net/http"
	"os"
	"path/filepath"
	"time"

	"github.com/containerd/log"
	"gomodules.xyz/jsonpatch/v2"
	admissionv1 "k8s.io/api/admissionregistration/v1"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/util/wait"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/manager"
	"sigs.k8s.io/controller-runtime/pkg/webhook"
	"sigs.k8s.io/controller-runtime/pkg/webhook/admission"

	api "github.com/edera-shim/edera/sandbox/api/v1alpha1"
	"github.com/edera-shim/edera/sandbox/backend/cluster"
)

const (
	// webhookName is that of the chart's MutatingWebhookConfiguration.
	webhookName = "edera"
	// trustEvery is how soon that gets a new certificate authority.
	trustEvery = 10 * time.Second
)

// steerer is the admission webhook that keeps the scheduler from putting a new pod on a node which cannot get its snapshot.
type steerer struct {
	cluster.Backend
	// certificates is a directory.
	certificates string
}

func (s steerer) register(m manager.Manager, port int) error {
	// Every replica serves, and not only the leader.
	server := webhook.NewServer(webhook.Options{Port: port, CertDir: s.certificates})
	server.Register("/steer", &admission.Webhook{Handler: s})
	if err := m.Add(server); err != nil {
		return err
	}
	return m.Add(manager.RunnableFunc(func(ctx context.Context) error {
		wait.UntilWithContext(ctx, func(ctx context.Context) {
			if err := s.publishAuthority(ctx); err != nil && ctx.Err() == nil {
				log.G(ctx).WithError(err).Warn("give the admission webhook its certificate authority")
			}
		}, trustEvery)
		return nil
	}))
}

// Handle implements admission.Handler.
func (s steerer) Handle(ctx context.Context, request admission.Request) admission.Response {
	pod := &corev1.Pod{}
	if err := json.Unmarshal(request.Object.Raw, pod); err != nil {
		return admission.Errored(http.StatusBadRequest, err)
	}
	pod.Namespace = request.Namespace
	from, err := s.snapshotFor(ctx, pod)
	if err != nil {
		return admission.Errored(http.StatusServiceUnavailable, err)
	}
	if from == nil || from.Status.Stored == nil || pod.Spec.NodeName != "" {
		return admission.Allowed("")
	}
	steerTo(&pod.Spec, from.Status.Stored)
	return admission.Patched("", jsonpatch.NewOperation("add", "/spec/affinity", pod.Spec.Affinity))
}

// snapshotFor returns the Snapshot that a new pod will start from, or nil.
func (s steerer) snapshotFor(ctx context.Context, pod *corev1.Pod) (*api.Snapshot, error) {
	if keepsState(pod) {
		own, _, err := statesOf(ctx, s.Live, pod)
		if err != nil {
			return nil, err
		}
		if len(own) > 0 {
			return own[0], nil
		}
	}
	return sourceOf(ctx, s.Live, pod)
}

// publishAuthority has the API server trust the webhook. The chart cannot, since a hook makes the certificates.
func (s steerer) publishAuthority(ctx context.Context) error {
	authority, err := os.ReadFile(filepath.Join(s.certificates, "ca.crt"))
	if err != nil {
		return err
	}
	var configuration admissionv1.MutatingWebhookConfiguration
	if err := s.Live.Get(ctx, client.ObjectKey{Name: webhookName}, &configuration); err != nil {
		return err
	}
	var changed bool
	for i := range configuration.Webhooks {
		bundle := &configuration.Webhooks[i].ClientConfig.CABundle
		changed = changed || !bytes.Equal(*bundle, authority)
		*bundle = authority
	}
	if !changed {
		return nil
	}
	return s.Client.Update(ctx, &configuration)
}

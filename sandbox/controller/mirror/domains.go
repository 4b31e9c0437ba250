package mirror

import (
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"reflect"
	"sync"
	"time"

	corev1 "k8s.io/api/core/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/log"

	"github.com/edera-shim/edera/sandbox/backend/cluster"
	"github.com/edera-shim/edera/shim/identity/trust"
)

const (
	// The Secret has a JSON object under its one key, with a trust.Domain for each name.
	secretName = "edera-identity"
	secretKey  = "domains.json"
	// maxDomains bounds what the nodes, which name their trust domain, can make the Secret hold.
	maxDomains = 16
	// certifyEvery leaves a node most of trust.Lifetime if the controller goes down.
	certifyEvery = time.Hour
)

// domains keeps the roots of the cluster's trust domains, and the nodes' JWT keys. It is safe for concurrent use.
type domains struct {
	cluster.Backend
	namespace string
	wakeNode  func(string)

	// writing is held while the Secret is read and written. It is taken before mu.
	writing sync.Mutex
	// read is when that was last done. writing guards it.
	read time.Time

	mu sync.Mutex
	// stored is what the Secret has. It is replaced, and never changed.
	stored map[string]*trust.Domain
}

func (d *domains) get(name string) *trust.Domain {
	d.mu.Lock()
	defer d.mu.Unlock()
	return d.stored[name]
}

// membership returns that of a session's node, or nil if the node has not been admitted.
func (d *domains) membership(ctx context.Context, s *session) *trust.Membership {
	if s.signer == nil {
		return nil
	}
	domain := d.get(s.signer.Domain)
	if domain == nil {
		return nil
	}
	root := domain.Root.Certificate.Raw
	if !bytes.Equal(root, s.root) || time.Since(s.issued) > certifyEvery {
		certificate, err := domain.Certify(*s.signer)
		if err != nil {
			log.FromContext(ctx).Error(err, "certify the node's identity keys")
			return nil
		}
		s.certificate, s.root, s.issued = certificate, root, time.Now()
	}
	return &trust.Membership{Domain: s.signer.Domain, Root: root, Certificate: s.certificate, JWTKeys: domain.JWTKeys()}
}

// admit makes a node's signer, which may be nil, a member of its trust domain.
func (d *domains) admit(ctx context.Context, node string, s *session, signer *trust.Signer) error {
	if signer == nil {
		s.signer = nil
		return nil
	}
	if err := signer.Check(); err != nil {
		return err
	}
	fresh := !reflect.DeepEqual(signer, s.signer)
	// Each new key is sent to all nodes.
	if fresh && time.Since(s.admitted) < failurePause {
		return errors.New("the node changes its identity keys too often")
	}
	d.writing.Lock()
	defer d.writing.Unlock()
	// The Secret is read again from time to time, so that its deletion takes effect.
	if time.Since(d.read) > refreshEvery || !d.get(signer.Domain).Has(node, *signer) {
		if err := d.rewrite(ctx, node, *signer); err != nil {
			return fmt.Errorf("the Secret %s/%s: %w", d.namespace, secretName, err)
		}
	}
	if fresh {
		s.signer, s.admitted, s.root = signer, time.Now(), nil
		d.wakeNode(node)
	}
	return nil
}

// rewrite adds a signer to the Secret, and retires the nodes that have left. The caller holds writing.
func (d *domains) rewrite(ctx context.Context, node string, signer trust.Signer) error {
	secret := &corev1.Secret{}
	err := d.Live.Get(ctx, client.ObjectKey{Namespace: d.namespace, Name: secretName}, secret)
	if client.IgnoreNotFound(err) != nil {
		return err
	}
	all, err := decodeDomains(secret)
	if err != nil {
		return err
	}
	if all[signer.Domain] == nil {
		if len(all) >= maxDomains {
			return fmt.Errorf("the nodes name more than %d trust domains", maxDomains)
		}
		all[signer.Domain], err = trust.NewDomain(signer.Domain)
		if err != nil {
			return err
		}
	}
	if err := all[signer.Domain].Admit(node, signer); err != nil {
		return err
	}
	for _, domain := range all {
		domain.Retire(func(name string) bool {
			var other corev1.Node
			err := d.Client.Get(ctx, client.ObjectKey{Name: name}, &other, client.UnsafeDisableDeepCopy)
			return client.IgnoreNotFound(err) == nil && !cluster.Trusted(&other)
		})
	}
	changed, err := d.write(ctx, secret, all)
	if err != nil {
		return err
	}
	d.read = time.Now()
	d.mu.Lock()
	d.stored = all
	d.mu.Unlock()
	if changed {
		for _, member := range all[signer.Domain].Members {
			d.wakeNode(member.Node)
		}
	}
	return nil
}

// decodeDomains never takes a damaged Secret for an empty one, whose roots would be made anew.
func decodeDomains(secret *corev1.Secret) (map[string]*trust.Domain, error) {
	all := map[string]*trust.Domain{}
	if secret.ResourceVersion == "" {
		return all, nil
	}
	if err := json.Unmarshal(secret.Data[secretKey], &all); err != nil || all == nil {
		return nil, fmt.Errorf("%s is not a JSON object of trust domains", secretKey)
	}
	for name, domain := range all {
		if err := domain.Check(); err != nil {
			return nil, fmt.Errorf("the trust domain %s: %w", name, err)
		}
	}
	return all, nil
}

func (d *domains) write(ctx context.Context, secret *corev1.Secret, all map[string]*trust.Domain) (bool, error) {
	text, err := json.Marshal(all)
	if err != nil || bytes.Equal(text, secret.Data[secretKey]) {
		return false, err
	}
	secret.Namespace, secret.Name = d.namespace, secretName
	secret.Data = map[string][]byte{secretKey: text}
	if secret.ResourceVersion == "" {
		return true, d.Client.Create(ctx, secret)
	}
	return true, d.Client.Update(ctx, secret)
}

// Package chart does the work of the Helm chart's hooks, which depends on what the cluster has.
// A tool that only renders the chart could not do it in a template.
package chart

import (
	"context"
	"crypto/rand"
	"crypto/tls"
	"crypto/x509"
	"crypto/x509/pkix"
	"encoding/pem"
	"errors"
	"fmt"
	"maps"
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/sets"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/controller/controllerutil"

	"github.com/edera-shim/edera/internal/pki"
	"github.com/edera-shim/edera/node/nodeapi"
)

const (
	authoritySecret = "edera-ca"
	gatewayName     = "edera-gateway"
	// webhookName is the Service of the controller's admission webhook.
	webhookName = "edera-controller"
	// skew backdates certificates for clocks that are behind.
	skew = 5 * time.Minute
)

// kept makes Helm and Argo CD leave a Secret alone that an earlier chart has rendered, and this one does not.
var kept = map[string]string{
	"helm.sh/resource-policy":            "keep",
	"argocd.argoproj.io/sync-options":    "Prune=false,Delete=false",
	"argocd.argoproj.io/compare-options": "IgnoreExtraneous",
}

// Certificates describes the Secrets of an installation.
type Certificates struct {
	Namespace string
	// GatewayNames is empty if the gateway has a certificate from elsewhere.
	GatewayNames []string
	Lifetime     time.Duration
}

// Ensure creates the certificate authority unless it exists. It then issues each certificate
// that is missing, is not for the right names and authority, or is in the last third of its life.
func (c Certificates) Ensure(ctx context.Context, cluster client.Client) error {
	if c.Lifetime <= 0 {
		return fmt.Errorf("a certificate cannot be valid for %v", c.Lifetime)
	}
	names := map[string][]string{webhookName: {webhookName + "." + c.Namespace + ".svc"}}
	for _, role := range []string{nodeapi.ServerName, nodeapi.ClientName, nodeapi.ScraperName} {
		if slices.Contains(c.GatewayNames, role) {
			return fmt.Errorf("%s is a name of the node API, which the gateway must not have", role)
		}
		names[role] = []string{role}
	}
	if len(c.GatewayNames) > 0 {
		names[gatewayName] = c.GatewayNames
	}
	var authority tls.Certificate
	err := c.edit(ctx, cluster, authoritySecret, func(secret *corev1.Secret) (err error) {
		authority, err = openAuthority(secret)
		return err
	})
	if err != nil {
		return err
	}
	for _, role := range slices.Sorted(maps.Keys(names)) {
		err := c.edit(ctx, cluster, role+"-tls", func(secret *corev1.Secret) (err error) {
			if !fits(secret, authority.Leaf, names[role]) {
				secret.Data, err = c.issue(authority, role, names[role])
			}
			return err
		})
		if err != nil {
			return err
		}
	}
	return nil
}

// edit creates or updates a Secret, if change leaves it different.
func (c Certificates) edit(
	ctx context.Context, cluster client.Client, name string, change func(*corev1.Secret) error,
) error {
	secret := &corev1.Secret{
		ObjectMeta: metav1.ObjectMeta{Namespace: c.Namespace, Name: name},
		Type:       corev1.SecretTypeTLS,
	}
	_, err := controllerutil.CreateOrUpdate(ctx, cluster, secret, func() error {
		for key, value := range kept {
			metav1.SetMetaDataAnnotation(&secret.ObjectMeta, key, value)
		}
		return change(secret)
	})
	if err != nil {
		return fmt.Errorf("the Secret %s/%s: %w", c.Namespace, name, err)
	}
	return nil
}

// openAuthority fills a new Secret. It never replaces an authority, since clients have been told to trust it.
func openAuthority(secret *corev1.Secret) (tls.Certificate, error) {
	if secret.ResourceVersion == "" {
		made, err := pki.New("edera")
		if err != nil {
			return tls.Certificate{}, err
		}
		key, err := made.Key.MarshalText()
		if err != nil {
			return tls.Certificate{}, err
		}
		secret.Data = map[string][]byte{corev1.TLSCertKey: made.Certificate.PEM(), corev1.TLSPrivateKeyKey: key}
	}
	pair, err := pairOf(secret)
	if err == nil && (!pair.Leaf.IsCA || time.Now().After(pair.Leaf.NotAfter)) {
		err = errors.New("it is no certificate authority, or has expired: delete it to get a new one")
	}
	return pair, err
}

func pairOf(secret *corev1.Secret) (tls.Certificate, error) {
	return tls.X509KeyPair(secret.Data[corev1.TLSCertKey], secret.Data[corev1.TLSPrivateKeyKey])
}

func fits(secret *corev1.Secret, authority *x509.Certificate, names []string) bool {
	pair, err := pairOf(secret)
	if err != nil || len(secret.Data[corev1.ServiceAccountRootCAKey]) == 0 {
		return false
	}
	leaf := pair.Leaf
	return leaf.CheckSignatureFrom(authority) == nil &&
		sets.New(leaf.DNSNames...).Equal(sets.New(names...)) &&
		time.Until(leaf.NotAfter) > leaf.NotAfter.Sub(leaf.NotBefore)/3
}

// issue does not use pki.Authority, because the authority of an earlier chart has an RSA key.
func (c Certificates) issue(authority tls.Certificate, role string, names []string) (map[string][]byte, error) {
	key, err := pki.NewKey()
	if err != nil {
		return nil, err
	}
	template := &x509.Certificate{
		Subject:               pkix.Name{CommonName: role},
		DNSNames:              names,
		NotBefore:             time.Now().Add(-skew),
		NotAfter:              time.Now().Add(c.Lifetime),
		KeyUsage:              x509.KeyUsageDigitalSignature,
		ExtKeyUsage:           []x509.ExtKeyUsage{x509.ExtKeyUsageServerAuth, x509.ExtKeyUsageClientAuth},
		BasicConstraintsValid: true,
	}
	der, err := x509.CreateCertificate(rand.Reader, template, authority.Leaf, key.Public(), authority.PrivateKey)
	if err != nil {
		return nil, err
	}
	keyText, err := key.MarshalText()
	return map[string][]byte{
		corev1.ServiceAccountRootCAKey: pki.Certificate{Certificate: authority.Leaf}.PEM(),
		corev1.TLSCertKey:              pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: der}),
		corev1.TLSPrivateKeyKey:        keyText,
	}, err
}

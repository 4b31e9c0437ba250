{{- $ca := genCA "edera" 3650 }}
{{- $pair := genSignedCert "edera-node" nil (list "edera-node") 825 $ca }}
apiVersion: v1
kind: Secret
metadata: {name: edera-ca}
type: kubernetes.io/tls
data: {tls.crt: {{ b64enc $ca.Cert }}, tls.key: {{ b64enc $ca.Key }}}
---
apiVersion: v1
kind: Secret
metadata: {name: edera-node-tls}
type: kubernetes.io/tls
data: {ca.crt: {{ b64enc $ca.Cert }}, tls.crt: {{ b64enc $pair.Cert }}, tls.key: {{ b64enc $pair.Key }}}

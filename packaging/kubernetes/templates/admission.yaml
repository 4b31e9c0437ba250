# A zone reads its pod's annotations when it starts, and only dev.edera/capabilities can follow a later change.
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata:
  name: edera-annotations
spec:
  failurePolicy: Fail
  matchConstraints:
    resourceRules:
      # A kubelet can change annotations through the status, and could so ask for any Capability.
      - {apiGroups: [""], apiVersions: [v1], operations: [UPDATE], resources: [pods, pods/status]}
  matchConditions:
    - name: in-a-zone
      expression: oldObject.spec.?runtimeClassName.orValue('') == 'edera'
    - name: on-a-node
      expression: oldObject.spec.?nodeName.orValue('') != ''
  variables:
    - name: before
      expression: oldObject.metadata.?annotations.orValue({})
    - name: after
      expression: object.metadata.?annotations.orValue({})
    - name: changed
      expression: >-
        variables.before.filter(key, key.startsWith('dev.edera/') && !(key in variables.after)) +
        variables.after.filter(key, key.startsWith('dev.edera/') &&
          (!(key in variables.before) || variables.before[key] != variables.after[key]))
    - name: fixed
      expression: variables.changed.filter(key, key != 'dev.edera/capabilities')
    - name: regranted
      expression: "'dev.edera/capabilities' in variables.changed"
  validations:
    - expression: size(variables.fixed) == 0
      messageExpression: >-
        'the annotation ' + string(variables.fixed[0]) + ' is read when a pod starts, and cannot change once it has a node'
    - expression: "!variables.regranted || request.?subResource.orValue('') == ''"
      message: the annotation dev.edera/capabilities cannot be changed through a pod's status
    - expression: "!variables.regranted || 'dev.edera/capabilities' in variables.after"
      message: a restricted pod stays restricted, so dev.edera/capabilities can be emptied but not removed
    - expression: "!variables.regranted || !('sandbox.edera.dev/sandbox' in oldObject.metadata.?labels.orValue({}))"
      message: this pod belongs to the controller, so change spec.capabilities of its Sandbox instead
    - expression: "!variables.regranted || !('kubernetes.io/config.mirror' in variables.before)"
      message: a static pod takes dev.edera/capabilities from its manifest on the node
    - expression: >-
        !variables.regranted || !('dev.edera/capabilities' in variables.after) ||
        variables.after['dev.edera/capabilities'].split(',').all(grant,
          grant.trim().matches('^([a-z0-9]([-.a-z0-9]*[a-z0-9])?(@[-_.:/*a-zA-Z0-9]+)?)?$'))
      message: dev.edera/capabilities must be a list of NAME, NAME@HOST or NAME@CIDR, separated by commas
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicyBinding
metadata:
  name: edera-annotations
spec:
  policyName: edera-annotations
  validationActions: [Deny]

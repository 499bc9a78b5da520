{{- $name := include "toji.operator" . }}
apiVersion: v1
kind: ServiceAccount
metadata:
  name: {{ $name }}
---
# The operator reads no Secret, and cannot change an Instance's spec.
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: {{ $name }}
rules:
  - {apiGroups: [toji.dev], resources: [instances], verbs: [get, list, watch]}
  # Patched for their finalizer.
  - {apiGroups: [toji.dev], resources: [databases], verbs: [get, list, watch, patch]}
  - {apiGroups: [toji.dev], resources: [instances/status, databases/status], verbs: [patch]}
  # Some clusters ask for this of whoever makes a deletion wait for an Instance's pods.
  - {apiGroups: [toji.dev], resources: [instances/finalizers], verbs: [update]}
  - {apiGroups: [""], resources: [pods], verbs: [list, watch, create, delete]}
  - {apiGroups: [""], resources: [persistentvolumeclaims], verbs: [list, watch, create, patch, delete]}
  - {apiGroups: [""], resources: [services], verbs: [get, create, patch]}
  # Listed for their zones.
  - {apiGroups: [""], resources: [nodes], verbs: [list]}
  - {apiGroups: [policy], resources: [poddisruptionbudgets], verbs: [create, patch, delete]}
  - {apiGroups: [events.k8s.io], resources: [events], verbs: [create, patch]}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: {{ $name }}
rules:
  - {apiGroups: [coordination.k8s.io], resources: [leases], verbs: [create]}
  - {apiGroups: [coordination.k8s.io], resources: [leases], resourceNames: [toji-operator], verbs: [get, patch]}
{{- range list "ClusterRole" "Role" }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: {{ . }}Binding
metadata:
  name: {{ $name }}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: {{ . }}, name: {{ $name }}}
subjects:
  - {kind: ServiceAccount, name: {{ $name }}, namespace: {{ quote $.Release.Namespace }}}
{{- end }}

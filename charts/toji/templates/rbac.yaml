{{- $name := include "toji.operator" . }}
apiVersion: v1
kind: ServiceAccount
metadata:
  name: {{ $name }}
---
# What the operator may do in each namespace that it watches.
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: {{ $name }}
rules:
  # Patched only for their finalizers.
  - {apiGroups: [toji.dev], resources: [instances, databases, backups], verbs: [get, list, watch, patch]}
  - {apiGroups: [toji.dev], resources: [credentials], verbs: [list, watch]}
  - {apiGroups: [toji.dev], resources: [instances/status, databases/status, backups/status, credentials/status], verbs: [patch]}
  - {apiGroups: [""], resources: [pods], verbs: [get, list, watch, create, patch, delete]}
  - {apiGroups: [""], resources: [pods/resize], verbs: [patch]}
  - {apiGroups: [""], resources: [persistentvolumeclaims], verbs: [list, watch, create, patch, delete]}
  - {apiGroups: [""], resources: [services], verbs: [get, create, patch, delete]}
  # By name only: it can neither list nor watch them.
  - {apiGroups: [""], resources: [secrets], verbs: [get, create, update, delete]}
  # To learn that one is being deleted.
  - {apiGroups: [""], resources: [namespaces], verbs: [get]}
  - {apiGroups: [policy], resources: [poddisruptionbudgets], verbs: [create, patch, delete]}
  - {apiGroups: [events.k8s.io], resources: [events], verbs: [create, patch]}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: {{ $name }}-nodes
rules:
  # For their zones, and whether they are alive.
  - {apiGroups: [""], resources: [nodes], verbs: [get, list]}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: {{ $name }}-lease
rules:
  - {apiGroups: [coordination.k8s.io], resources: [leases], verbs: [create]}
  - {apiGroups: [coordination.k8s.io], resources: [leases], resourceNames: [toji-operator], verbs: [get, patch]}

{{- $bindings := list (list "ClusterRole" (print $name "-nodes") "") (list "Role" (print $name "-lease") .Release.Namespace) }}
{{- range .Values.watchNamespaces | default (list "") }}
{{- $bindings = append $bindings (list "ClusterRole" $name .) }}
{{- end }}
{{- range $bindings }}
{{- $namespace := index . 2 }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: {{ if not $namespace }}Cluster{{ end }}RoleBinding
metadata:
  name: {{ index . 1 }}
  {{- with $namespace }}
  namespace: {{ quote . }}
  {{- end }}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: {{ index . 0 }}, name: {{ index . 1 }}}
subjects:
  - {kind: ServiceAccount, name: {{ $name }}, namespace: {{ quote $.Release.Namespace }}}
{{- end }}

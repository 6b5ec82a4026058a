{{- if .Values.serviceAccount.create }}
apiVersion: v1
kind: ServiceAccount
metadata:
  name: {{ include "squall.serviceAccount" . | quote }}
  namespace: {{ .Release.Namespace | quote }}
  labels: {{- include "squall.labels" . | nindent 4 }}
  annotations: {{ toJson .Values.serviceAccount.annotations }}
{{- end }}
{{- if .Values.rbac.create }}
{{- $name := include "squall.globalName" . | quote }}
{{- range .Values.grants.namespaces }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: {{ $name }}
  namespace: {{ quote . }}
  labels: {{- include "squall.labels" $ | nindent 4 }}
rules:
  - {apiGroups: [""], resources: [pods], verbs: [list]}
  {{- include "squall.aroundPods" $ }}
  {{- include "squall.podRemoval" $ }}
  {{- if $.Values.rbac.changeWorkloads }}
  - {apiGroups: [apps], resources: [deployments, statefulsets, daemonsets], verbs: [list, patch]}
  - {apiGroups: [apps], resources: [replicasets], verbs: [list, patch]}
  - {apiGroups: [""], resources: [persistentvolumeclaims], verbs: [list]}
  {{- end }}
  {{- if $.Values.rbac.insidePods }}
  - {apiGroups: [""], resources: [pods], verbs: [get]}
  - {apiGroups: [""], resources: [pods/ephemeralcontainers], verbs: [patch]}
  - {apiGroups: [""], resources: [pods/exec], verbs: [create, get]}
  - {apiGroups: [""], resources: [services], verbs: [get, list]}
  {{- end }}
  {{- if $.Values.rbac.loadPods }}
  - {apiGroups: [""], resources: [pods], verbs: [create, get, delete]}
  - {apiGroups: [""], resources: [pods/attach], verbs: [create, get]}
  - {apiGroups: [""], resources: [services], verbs: [get]}
  {{- end }}
  {{- if $.Values.rbac.proxyServices }}
  - {apiGroups: [""], resources: [services/proxy], verbs: [get, create]}
  {{- end }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  name: {{ $name }}
  namespace: {{ quote . }}
  labels: {{- include "squall.labels" $ | nindent 4 }}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: {{ $name }}}
{{ include "squall.subjects" $ }}
{{- end }}
{{- if .Values.grants.nodes }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: {{ $name }}
  labels: {{- include "squall.labels" . | nindent 4 }}
rules:
  - {apiGroups: [""], resources: [nodes], verbs: [get, list]}
  {{- if .Values.rbac.cordonNodes }}
  - {apiGroups: [""], resources: [nodes], verbs: [patch]}
  - {apiGroups: [""], resources: [events], verbs: [create]}
  {{- end }}
  {{- if .Values.rbac.drainAllNamespaces }}
  - {apiGroups: [""], resources: [pods], verbs: [list]}
  {{- include "squall.aroundPods" . }}
  {{- include "squall.podRemoval" . }}
  {{- end }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: {{ $name }}
  labels: {{- include "squall.labels" . | nindent 4 }}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: {{ $name }}}
{{ include "squall.subjects" . }}
{{- end }}
{{- end }}

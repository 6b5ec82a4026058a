{{- define "squall.name" -}}
{{- ternary .Release.Name (printf "%s-squall" .Release.Name) (contains "squall" .Release.Name) | trunc 53 | trimSuffix "-" }}
{{- end }}

{{/* For objects outside the release's namespace, where two releases of one name could meet. */}}
{{- define "squall.globalName" -}}
{{ .Release.Namespace }}:{{ include "squall.name" . }}
{{- end }}

{{- define "squall.selector" -}}
app.kubernetes.io/name: squall
app.kubernetes.io/instance: {{ .Release.Name | quote }}
{{- end }}

{{- define "squall.labels" -}}
{{ include "squall.selector" . }}
app.kubernetes.io/version: {{ .Chart.AppVersion | quote }}
app.kubernetes.io/managed-by: {{ .Release.Service }}
{{- end }}

{{- define "squall.serviceAccount" -}}
{{- if .Values.serviceAccount.create }}
{{- .Values.serviceAccount.name | default (include "squall.name" .) }}
{{- else }}
{{- required "set serviceAccount.name, or serviceAccount.create" .Values.serviceAccount.name }}
{{- end }}
{{- end }}

{{- define "squall.image" -}}
{{ required "set image.repository to an image built from Squall's Dockerfile" .Values.image.repository }}:{{ .Values.image.tag | default .Chart.AppVersion }}
{{- end }}

{{- define "squall.subjects" -}}
subjects:
  - kind: ServiceAccount
    name: {{ include "squall.serviceAccount" . | quote }}
    namespace: {{ .Release.Namespace | quote }}
{{- end }}

{{- define "squall.podRemoval" -}}
{{- if .Values.rbac.evictPods }}
  - {apiGroups: [""], resources: [pods/eviction], verbs: [create]}
{{- end }}
{{- if .Values.rbac.deletePods }}
  - {apiGroups: [""], resources: [pods], verbs: [delete]}
{{- end }}
{{- end }}

{{/* To see whether a workload is whole and whether Squall is halted, and to say what it did. */}}
{{- define "squall.aroundPods" }}
  - {apiGroups: [apps], resources: [deployments, statefulsets, daemonsets, replicasets], verbs: [get]}
  - {apiGroups: [""], resources: [configmaps], resourceNames: [squall-halt], verbs: [get]}
  - {apiGroups: [""], resources: [events], verbs: [create]}
{{- end }}

{{/* Not empty if the daemon may make a change that it needs its rights to undo. */}}
{{- define "squall.mayNeedUndo" -}}
{{- with .Values.rbac }}{{ if and .create (or .changeWorkloads .insidePods .cordonNodes) }}yes{{ end }}{{ end }}
{{- end }}

{{/* It changes whenever the daemon's rights do. */}}
{{- define "squall.rightsDigest" -}}
{{ list .Values.grants.namespaces .Values.grants.nodes .Values.rbac .Values.serviceAccount | toJson | sha256sum }}
{{- end }}

{{- define "squall.podSecurity" -}}
runAsNonRoot: true
runAsUser: 65532
runAsGroup: 65532
fsGroup: 65532
fsGroupChangePolicy: OnRootMismatch
seccompProfile: {type: RuntimeDefault}
{{- end }}

{{- define "squall.containerSecurity" -}}
allowPrivilegeEscalation: false
readOnlyRootFilesystem: true
capabilities: {drop: [ALL]}
{{- end }}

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

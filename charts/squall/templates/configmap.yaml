{{- if not (or .Values.scenarios .Values.configs) }}
{{- fail "there is nothing to run: set scenarios, as in --set-file 'scenarios.kill\\.yaml=kill.chaos.yaml'" }}
{{- end }}
{{- /* All get one ending, because in a folder with *.chaos.yaml files Squall reads no others. */}}
{{- $files := dict }}
{{- range $place, $document := .Values.configs }}
{{- $_ := set $files (printf "configs.%d.chaos.yaml" $place) (ternary $document (toYaml $document) (kindIs "string" $document)) }}
{{- end }}
{{- range $name, $content := .Values.scenarios }}
{{- $file := printf "%s.chaos.yaml" (regexReplaceAll "(\\.chaos)?\\.ya?ml$" $name "") }}
{{- if hasKey $files $file }}
{{- fail (printf "two scenarios would both be %s: rename one" $file) }}
{{- end }}
{{- $_ := set $files $file (ternary $content (toYaml $content) (kindIs "string" $content)) }}
{{- end }}
apiVersion: v1
kind: ConfigMap
metadata:
  name: {{ include "squall.name" . }}
  namespace: {{ .Release.Namespace | quote }}
  labels: {{- include "squall.labels" . | nindent 4 }}
data:
  {{- range $file, $text := $files }}
  {{ $file | quote }}: {{ $text | quote }}
  {{- end }}

apiVersion: v1
kind: Service
metadata:
  name: {{ include "squall.name" . }}
  namespace: {{ .Release.Namespace | quote }}
  labels: {{- include "squall.labels" . | nindent 4 }}
  annotations: {{ toJson .Values.metrics.serviceAnnotations }}
spec:
  selector: {{- include "squall.selector" . | nindent 4 }}
  ports:
    - {name: metrics, port: {{ int .Values.metrics.port }}, targetPort: metrics}

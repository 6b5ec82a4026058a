apiVersion: apps/v1
kind: Deployment
metadata:
  name: {{ include "squall.name" . }}
  namespace: {{ .Release.Namespace | quote }}
  labels: {{- include "squall.labels" . | nindent 4 }}
  annotations:
    squall/rights: {{ ternary "none" (include "squall.rightsDigest" .) (empty (include "squall.mayNeedUndo" .)) | quote }}
spec:
  # A second daemon would inject every fault again, even during an upgrade.
  replicas: 1
  strategy: {type: Recreate}
  selector:
    matchLabels: {{- include "squall.selector" . | nindent 6 }}
  template:
    metadata:
      labels: {{- include "squall.labels" . | nindent 8 }}
      annotations: {{ toJson .Values.podAnnotations }}
    spec:
      serviceAccountName: {{ include "squall.serviceAccount" . | quote }}
      terminationGracePeriodSeconds: {{ int .Values.terminationGracePeriodSeconds }}
      enableServiceLinks: false
      imagePullSecrets: {{ toJson .Values.imagePullSecrets }}
      nodeSelector: {{ toJson .Values.nodeSelector }}
      tolerations: {{ toJson .Values.tolerations }}
      affinity: {{ toJson .Values.affinity }}
      securityContext: {{- include "squall.podSecurity" . | nindent 8 }}
      containers:
        - name: squall
          image: {{ include "squall.image" . | quote }}
          imagePullPolicy: {{ .Values.image.pullPolicy }}
          command: [/squall]
          args:
            - daemon
            - /scenarios
            - --metrics-addr=0.0.0.0:{{ int .Values.metrics.port }}
            - {{ printf "--agent-image=%s" (include "squall.image" .) | quote }}
            {{- if .Values.rbac.create }}
            - --last-runs-configmap={{ .Release.Namespace }}/{{ include "squall.name" . }}-last-runs
            {{- end }}
            {{- range .Values.grants.namespaces }}
            - {{ printf "--allow-namespace=%s" . | quote }}
            {{- end }}
            {{- range .Values.grants.nodes }}
            - {{ printf "--allow-node=%s" . | quote }}
            {{- end }}
            {{- range .Values.grants.targets }}
            - {{ printf "--allow-target=%s" . | quote }}
            {{- end }}
            {{- if .Values.grants.consent }}
            - --yes
            {{- end }}
            {{- range .Values.extraArgs }}
            - {{ quote . }}
            {{- end }}
          workingDir: /state
          env:
            - {name: SQUALL_HOME, value: /state/squall}
            - {name: SQUALL_IMAGE, value: {{ include "squall.image" . | quote }}}
            - {name: TMPDIR, value: /state}
            {{- range .Values.extraEnv }}
            - {{ toJson . }}
            {{- end }}
          envFrom: {{ toJson .Values.extraEnvFrom }}
          ports:
            - {name: metrics, containerPort: {{ int .Values.metrics.port }}}
          startupProbe:
            httpGet: {path: /healthz, port: metrics}
            periodSeconds: 2
            failureThreshold: 90
          readinessProbe:
            httpGet: {path: /healthz, port: metrics}
            timeoutSeconds: 5
          livenessProbe:
            httpGet: {path: /healthz, port: metrics}
            timeoutSeconds: 5
            failureThreshold: 6
          resources: {{ toJson .Values.resources }}
          securityContext: {{- include "squall.containerSecurity" . | nindent 12 }}
          volumeMounts:
            - {name: scenarios, mountPath: /scenarios, readOnly: true}
            - {name: state, mountPath: /state}
            {{- range .Values.extraVolumeMounts }}
            - {{ toJson . }}
            {{- end }}
      volumes:
        - name: scenarios
          configMap: {name: {{ include "squall.name" . }}}
        - name: state
          {{- if .Values.persistence.enabled }}
          persistentVolumeClaim:
            claimName: {{ .Values.persistence.existingClaim | default (include "squall.name" .) | quote }}
          {{- else }}
          emptyDir: {}
          {{- end }}
        {{- range .Values.extraVolumes }}
        - {{ toJson . }}
        {{- end }}

{{- /* Helm removes Roles while the daemon is still rolling back, so a hook ends the daemon first. */}}
{{- $daemon := include "squall.name" . }}
{{- $live := lookup "apps/v1" "Deployment" .Release.Namespace $daemon }}
{{- $liveRights := dig "metadata" "annotations" "squall/rights" "" $live }}
{{- $hooks := list }}
{{- if include "squall.mayNeedUndo" . }}{{ $hooks = append $hooks "pre-delete" }}{{ end }}
{{- if and $live .Values.rbac.create (not (has $liveRights (list "none" (include "squall.rightsDigest" .)))) }}{{ $hooks = append $hooks "pre-upgrade" }}{{ end }}
{{- range $hook := $hooks }}
{{- with $ }}
{{- $isUpgrade := eq $hook "pre-upgrade" }}
{{- $name := printf "%s-%s" $daemon (ternary "pause" "retire" $isUpgrade) }}
{{- /* Before an upgrade, only the old service account is sure to exist. */}}
{{- $account := ternary (dig "spec" "template" "spec" "serviceAccountName" "" $live) (include "squall.serviceAccount" .) $isUpgrade }}
{{- $annotations := dict "helm.sh/hook" $hook "helm.sh/hook-delete-policy" "before-hook-creation,hook-succeeded" }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: {{ $name }}
  namespace: {{ .Release.Namespace | quote }}
  labels: {{- include "squall.labels" . | nindent 4 }}
  annotations: {{ merge (dict "helm.sh/hook-weight" "-2") $annotations | toJson }}
rules:
  - {apiGroups: [apps], resources: [deployments], resourceNames: [{{ $daemon }}], verbs: [get, patch]}
  - {apiGroups: [""], resources: [pods], verbs: [list]}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  name: {{ $name }}
  namespace: {{ .Release.Namespace | quote }}
  labels: {{- include "squall.labels" . | nindent 4 }}
  annotations: {{ merge (dict "helm.sh/hook-weight" "-1") $annotations | toJson }}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: {{ $name }}}
subjects:
  - {kind: ServiceAccount, name: {{ quote $account }}, namespace: {{ .Release.Namespace | quote }}}
---
apiVersion: batch/v1
kind: Job
metadata:
  name: {{ $name }}
  namespace: {{ .Release.Namespace | quote }}
  labels: {{- include "squall.labels" . | nindent 4 }}
  annotations: {{ toJson $annotations }}
spec:
  backoffLimit: 2
  activeDeadlineSeconds: {{ add (int .Values.terminationGracePeriodSeconds) 150 }}
  template:
    metadata:
      labels: {app.kubernetes.io/name: squall-retire, sidecar.istio.io/inject: "false"}
    spec:
      restartPolicy: Never
      serviceAccountName: {{ quote $account }}
      enableServiceLinks: false
      imagePullSecrets: {{ toJson .Values.imagePullSecrets }}
      nodeSelector: {{ toJson .Values.nodeSelector }}
      # The fault that it is to end may have cordoned every node.
      tolerations: {{ append (.Values.tolerations | default list) (dict "key" "node.kubernetes.io/unschedulable" "operator" "Exists") | toJson }}
      securityContext: {{- include "squall.podSecurity" . | nindent 8 }}
      containers:
        - name: retire
          image: {{ include "squall.image" . | quote }}
          imagePullPolicy: {{ .Values.image.pullPolicy }}
          command: [/squall]
          args:
            - retire
            - {{ .Release.Namespace | quote }}
            - {{ quote $daemon }}
            {{- if and .Values.rbac.changeWorkloads (not $isUpgrade) }}
            {{- range .Values.grants.namespaces }}
            - {{ printf "--allow-namespace=%s" . | quote }}
            {{- end }}
            {{- end }}
            {{- if and .Values.rbac.cordonNodes (not $isUpgrade) }}
            {{- range .Values.grants.nodes }}
            - {{ printf "--allow-node=%s" . | quote }}
            {{- end }}
            {{- end }}
          resources: {{ toJson .Values.resources }}
          securityContext: {{- include "squall.containerSecurity" . | nindent 12 }}
{{- end }}
{{- end }}

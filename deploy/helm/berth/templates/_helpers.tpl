{{- define "berth.labels" -}}
app.kubernetes.io/name: berth
app.kubernetes.io/instance: {{ .root.Release.Name | quote }}
app.kubernetes.io/component: {{ .name }}
{{- end }}

{{- define "berth.secret" -}}
{{ .Values.trial.enabled | ternary (printf "%s-trial" .Release.Name) .Values.secret }}
{{- end }}

{{/* An entry of `env`, from (list ROOT VARIABLE KEY [OPTIONAL]). */}}
{{- define "berth.fromSecret" -}}
- name: {{ index . 1 }}
  valueFrom: {secretKeyRef: {name: {{ include "berth.secret" (first .) | quote }}, key: {{ index . 2 }}, optional: {{ gt (len .) 3 }}}}
{{- end }}

{{- define "berth.settings" -}}
{{- $name := .Release.Name }}
{{- $all := merge (dict "monitor.listen" "0.0.0.0:7790") .Values.settings }}
{{- if .Values.trial.enabled }}
{{- $all = merge $all (dict "bus.url" (printf "nats://%s-nats:4222" $name) "volume.store" "s3://berth/berth" "volume.s3_endpoint" (printf "http://%s-s3:9000" $name)) }}
{{- end }}
{{- range list "bus.url" "volume.store" }}
{{- $_ := required (printf "settings needs %s, unless trial.enabled is set" .) (get $all .) }}
{{- end }}
{{- range $key, $value := $all }}
BERTH_{{ $key | upper | replace "." "_" }}: {{ kindIs "string" $value | ternary $value (toJson $value) | quote }}
{{- end }}
{{- end }}

{{/* What a pod's template begins with. `port` is that of its metrics, if it has any. */}}
{{- define "berth.pod" -}}
metadata:
  labels: {{- include "berth.labels" . | nindent 4 }}
  {{- if .port }}
  annotations:
    berth/settings: {{ include "berth.settings" .root | sha256sum | quote }}
    prometheus.io/scrape: "true"
    prometheus.io/port: {{ .port | quote }}
  {{- end }}
spec:
  automountServiceAccountToken: false
  # Their variables would begin with BERTH_.
  enableServiceLinks: false
  imagePullSecrets: {{ toJson .root.Values.imagePullSecrets }}
  {{- if .user }}
  securityContext: {runAsNonRoot: true, runAsUser: {{ .user }}, runAsGroup: {{ .user }}, fsGroup: {{ .user }}, fsGroupChangePolicy: OnRootMismatch, seccompProfile: {type: RuntimeDefault}}
  {{- end }}
{{- end }}

{{- define "berth.confined" -}}
securityContext: {allowPrivilegeEscalation: false, readOnlyRootFilesystem: true, capabilities: {drop: [ALL]}}
{{- end }}

{{/* An init container that derives the secrets of `who`, so that the service never has the cluster's. */}}
{{- define "berth.derive" -}}
- name: secrets
  image: {{ .root.Values.image | quote }}
  imagePullPolicy: IfNotPresent
  command: {{ concat (list "container" "secrets" "/tmp/cluster") .who | toJson }}
  {{- include "berth.confined" . | nindent 2 }}
  env:
    - {name: DATABASE_HOST, value: "{{ .root.Release.Name }}-postgres"}
    {{- include "berth.fromSecret" (list .root "BERTH_CLUSTER_SECRET" "cluster-secret") | nindent 4 }}
    {{- include "berth.fromSecret" (list .root "BERTH_API_KEY" "api-key") | nindent 4 }}
  volumeMounts: [{name: secrets, mountPath: /run/berth-secrets}, {name: deriving, mountPath: /tmp}]
{{- end }}

{{- define "berth.volumes" -}}
- {name: secrets, emptyDir: {medium: Memory}}
- {name: deriving, emptyDir: {medium: Memory}}
- {name: scratch, emptyDir: {}}
{{- with .Values.files }}
- {name: files, configMap: {name: {{ quote . }}}}
{{- end }}
{{- end }}

{{- define "berth.mounts" -}}
- {name: secrets, mountPath: /run/berth-secrets, readOnly: true}
- {name: scratch, mountPath: /var/tmp}
- {name: scratch, mountPath: /tmp, subPath: tmp}
{{- if .Values.files }}
- {name: files, mountPath: /etc/berth/files}
{{- end }}
{{- end }}

{{- define "berth.s3Keys" -}}
{{ include "berth.fromSecret" (list . "BERTH_VOLUME_S3_ACCESS_KEY" "s3-access-key" true) }}
{{ include "berth.fromSecret" (list . "BERTH_VOLUME_S3_SECRET_KEY" "s3-secret-key" true) }}
{{- end }}

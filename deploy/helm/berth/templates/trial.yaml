{{- if .Values.trial.enabled }}
{{- $secret := include "berth.secret" . }}
apiVersion: v1
kind: Secret
metadata:
  name: {{ $secret }}
  # The volumes stay too, and cannot be read without it.
  annotations: {helm.sh/resource-policy: keep}
{{- with (lookup "v1" "Secret" .Release.Namespace $secret).data }}
data: {{ toJson . }}
{{- else }}
stringData:
  cluster-secret: {{ randBytes 32 | sha256sum | quote }}
  api-key: e2b_{{ randBytes 32 | sha256sum | trunc 40 }}
  s3-access-key: berth
  s3-secret-key: {{ randAlphaNum 32 | quote }}
{{- end }}
{{- range list (dict "name" "postgres" "user" 7708 "listens" 5432) (dict "name" "nats" "user" 7705 "listens" 4222) (dict "name" "s3" "user" 7710 "listens" 9000) }}
{{- $it := merge (dict "root" $) . }}
---
apiVersion: v1
kind: Service
metadata:
  name: {{ $.Release.Name }}-{{ .name }}
spec:
  selector: {{- include "berth.labels" $it | nindent 4 }}
  ports: [{port: {{ .listens }}}]
---
apiVersion: apps/v1
kind: StatefulSet
metadata:
  name: {{ $.Release.Name }}-{{ .name }}
spec:
  serviceName: {{ $.Release.Name }}-{{ .name }}
  selector:
    matchLabels: {{- include "berth.labels" $it | nindent 6 }}
  volumeClaimTemplates:
    - metadata: {name: data}
      spec: {accessModes: [ReadWriteOnce], resources: {requests: {storage: {{ $.Values.trial.storage }}}}}
  template:
    {{- include "berth.pod" $it | nindent 4 }}
      {{- if ne .name "s3" }}
      initContainers: {{- include "berth.derive" (dict "root" $ "who" (list .name)) | nindent 8 }}
      {{- end }}
      containers:
        - name: {{ .name }}
          imagePullPolicy: IfNotPresent
          {{- if eq .name "s3" }}
          image: {{ $.Values.trial.s3Image | quote }}
          command: [minio, server, --quiet, /var/lib/berth-data/s3]
          env:
            - {name: HOME, value: /tmp}
            - {name: MINIO_UPDATE, value: "off"}
            {{- include "berth.fromSecret" (list $ "MINIO_ROOT_USER" "s3-access-key") | nindent 12 }}
            {{- include "berth.fromSecret" (list $ "MINIO_ROOT_PASSWORD" "s3-secret-key") | nindent 12 }}
          {{- else }}
          image: {{ $.Values.image | quote }}
          command: [container, {{ .name }}]
          {{- end }}
          {{- include "berth.confined" . | nindent 10 }}
          readinessProbe: {tcpSocket: {port: {{ .listens }}}}
          volumeMounts:
            {{- include "berth.mounts" $ | nindent 12 }}
            - {name: data, mountPath: /var/lib/berth-data/{{ .name }}}
      volumes: {{- include "berth.volumes" $ | nindent 8 }}
{{- end }}
{{- end }}

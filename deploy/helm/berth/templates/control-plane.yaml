{{- range list (dict "name" "edge" "user" 7701 "port" 7790) (dict "name" "scheduler" "user" 7702 "port" 7791) (dict "name" "credential" "user" 7706 "port" 7792) }}
{{- $it := merge (dict "root" $) . }}
{{- $own := get $.Values .name }}
{{- $tls := and (eq .name "edge") $.Values.edge.tlsSecret }}
---
apiVersion: v1
kind: ServiceAccount
metadata:
  name: {{ $.Release.Name }}-{{ .name }}
---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  name: {{ $.Release.Name }}-{{ .name }}
spec:
  maxUnavailable: 1
  selector:
    matchLabels: {{- include "berth.labels" $it | nindent 6 }}
---
apiVersion: apps/v1
kind: Deployment
metadata:
  name: {{ $.Release.Name }}-{{ .name }}
spec:
  replicas: {{ $own.replicas }}
  strategy: {rollingUpdate: {maxUnavailable: 0}}
  selector:
    matchLabels: {{- include "berth.labels" $it | nindent 6 }}
  template:
    {{- include "berth.pod" $it | nindent 4 }}
      serviceAccountName: {{ $.Release.Name }}-{{ .name }}
      terminationGracePeriodSeconds: {{ add ($own.drainSeconds | default 10) 15 }}
      initContainers:
        {{- include "berth.derive" (dict "root" $ "who" (eq .name "scheduler" | ternary (list .name "owner") (list .name))) | nindent 8 }}
        {{- if eq .name "scheduler" }}
        - name: migrate
          image: {{ $.Values.image | quote }}
          imagePullPolicy: IfNotPresent
          command: [container, migrate]
          {{- include "berth.confined" . | nindent 10 }}
          {{- if not $.Values.trial.enabled }}
          env: {{- include "berth.fromSecret" (list $ "BERTH_DATABASE_URL" "database-owner") | nindent 12 }}
          {{- end }}
          volumeMounts: {{- include "berth.mounts" $ | nindent 12 }}
        {{- end }}
      containers:
        - name: {{ .name }}
          image: {{ $.Values.image | quote }}
          imagePullPolicy: IfNotPresent
          command:
            - berth-{{ .name }}
            - --config=/run/berth-secrets/{{ .name }}.ini
            {{- if eq .name "edge" }}
            - --set=edge.listen=0.0.0.0:7780
            - --set=edge.drain_delay_s=5
            - --set=edge.drain_s={{ $own.drainSeconds }}
            {{- end }}
            {{- if $tls }}
            - --set=edge.tls_cert=/etc/berth/tls/tls.crt
            - --set=edge.tls_key=/etc/berth/tls/tls.key
            {{- end }}
          {{- include "berth.confined" . | nindent 10 }}
          envFrom: [{configMapRef: {name: "{{ $.Release.Name }}-settings"}}]
          {{- if not $.Values.trial.enabled }}
          env: {{- include "berth.fromSecret" (list $ "BERTH_DATABASE_URL" (printf "database-%s" .name)) | nindent 12 }}
          {{- end }}
          ports: [{name: monitor, containerPort: {{ .port }}}]
          readinessProbe: {httpGet: {path: /readyz, port: monitor}, periodSeconds: 2, timeoutSeconds: 3}
          livenessProbe: {httpGet: {path: /livez, port: monitor}, timeoutSeconds: 5, failureThreshold: 6}
          resources: {{ toJson $own.resources }}
          volumeMounts:
            {{- include "berth.mounts" $ | nindent 12 }}
            {{- if $tls }}
            - {name: tls, mountPath: /etc/berth/tls}
            {{- end }}
      volumes:
        {{- include "berth.volumes" $ | nindent 8 }}
        {{- if $tls }}
        - {name: tls, secret: {secretName: {{ quote $tls }}}}
        {{- end }}
{{- end }}
---
apiVersion: v1
kind: Service
metadata:
  name: {{ .Release.Name }}
  annotations: {{ toJson .Values.edge.service.annotations }}
spec:
  type: {{ .Values.edge.service.type }}
  selector: {{- include "berth.labels" (dict "root" . "name" "edge") | nindent 4 }}
  ports:
    - name: api
      port: {{ .Values.edge.service.port }}
      targetPort: 7780
      {{- with .Values.edge.service.nodePort }}
      nodePort: {{ . }}
      {{- end }}

{{- $it := dict "root" . "name" "node" "port" 7793 }}
{{- $node := .Values.node }}
apiVersion: v1
kind: ServiceAccount
metadata:
  name: {{ .Release.Name }}-node
---
apiVersion: apps/v1
kind: DaemonSet
metadata:
  name: {{ .Release.Name }}-node
spec:
  selector:
    matchLabels: {{- include "berth.labels" $it | nindent 6 }}
  template:
    {{- include "berth.pod" $it | nindent 4 }}
      serviceAccountName: {{ .Release.Name }}-node
      nodeSelector: {{ toJson $node.selector }}
      tolerations: {{ toJson $node.tolerations }}
      # So that VMs outlive the pod, and the next one adopts them.
      hostPID: true
      {{- if not $node.grantDir }}
      initContainers:
        - name: secrets
          image: {{ .Values.image | quote }}
          imagePullPolicy: IfNotPresent
          command: [container, grant]
          env:
            - {name: NODE_NAME, valueFrom: {fieldRef: {fieldPath: spec.nodeName}}}
            {{- include "berth.fromSecret" (list . "BERTH_CLUSTER_SECRET" "cluster-secret") | nindent 12 }}
          volumeMounts: [{name: secrets, mountPath: /run/berth-secrets}, {name: deriving, mountPath: /tmp}]
        {{- if .Values.trial.enabled }}
        - name: bucket
          image: {{ .Values.image | quote }}
          imagePullPolicy: IfNotPresent
          command: [container, bucket]
          envFrom: [{configMapRef: {name: "{{ .Release.Name }}-settings"}}]
          env: {{- include "berth.s3Keys" . | nindent 12 }}
        {{- end }}
      {{- end }}
      containers:
        - name: node
          image: {{ .Values.image | quote }}
          imagePullPolicy: IfNotPresent
          command: [container, join{{ if $node.grantDir }}, /etc/berth/grant{{ end }}]
          # Kubernetes has no other way to give it /dev/kvm, loop devices and the host's cgroups. `berth up` confines each service.
          securityContext: {privileged: true}
          envFrom: [{configMapRef: {name: "{{ .Release.Name }}-settings"}}]
          env:
            - {name: NODE_NAME, valueFrom: {fieldRef: {fieldPath: spec.nodeName}}}
            {{- include "berth.s3Keys" . | nindent 12 }}
          ports: [{name: node, containerPort: 7793}, {name: volume, containerPort: 7794}, {name: gateway, containerPort: 7795}]
          readinessProbe: {httpGet: {path: /readyz, port: node}, periodSeconds: 5, timeoutSeconds: 3}
          resources: {{ toJson $node.resources }}
          volumeMounts:
            {{- include "berth.mounts" . | nindent 12 }}
            - {name: data, mountPath: /var/lib/berth, mountPropagation: Bidirectional}
            - {name: devices, mountPath: /dev}
            {{- if $node.grantDir }}
            - {name: grant, mountPath: /etc/berth/grant, readOnly: true}
            {{- end }}
            {{- if $node.firecracker }}
            - {name: firecracker, mountPath: /usr/bin/firecracker, readOnly: true}
            {{- end }}
      volumes:
        {{- include "berth.volumes" . | nindent 8 }}
        - {name: data, hostPath: {path: {{ quote $node.dataDir }}, type: DirectoryOrCreate}}
        - {name: devices, hostPath: {path: /dev}}
        {{- with $node.grantDir }}
        - {name: grant, hostPath: {path: {{ quote . }}, type: Directory}}
        {{- end }}
        {{- with $node.firecracker }}
        - {name: firecracker, hostPath: {path: {{ quote . }}, type: File}}
        {{- end }}

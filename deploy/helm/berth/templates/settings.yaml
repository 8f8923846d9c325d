apiVersion: v1
kind: ConfigMap
metadata:
  name: {{ .Release.Name }}-settings
data: {{- include "berth.settings" . | trim | nindent 2 }}

apiVersion: v1
kind: ConfigMap
metadata: {name: {{ .Release.Name }}}
data:
  colour: {{ .Values.colour | upper }}
  region: {{ .Values.global.region | default "none" }}

{{- $settings := include "tgsync.settings" . | fromYaml }}
{{- $replicas := include "tgsync.replicas" . | int }}
{{- $apart := and .Values.antiAffinity (gt $replicas 1) }}
{{- $webhook := include "tgsync.webhook" . }}
{{- $tlsSecret := and $webhook (include "tgsync.tlsSecret" .) }}
{{- $critical := eq .Values.mode "observe" | ternary "" "system-cluster-critical" }}
{{- $image := .Values.image }}
{{- $annotations := deepCopy .Values.podAnnotations }}
{{- /* Each pod carries its own config. A change rolls the pods, and a bad one never reaches those that still run. */}}
{{- if not .Values.existingConfigMap }}
{{- $_ := set $annotations "tgsync.dev/config" (print (include "tgsync.config" .) "\n") }}
{{- end }}
{{- /* A pod is given its role only when it is created. */}}
{{- if or .Values.aws.roleArn .Values.serviceAccount.annotations }}
{{- $_ := set $annotations "checksum/role" (list .Values.aws.roleArn .Values.serviceAccount.annotations | toJson | sha256sum) }}
{{- end }}
apiVersion: apps/v1
kind: Deployment
metadata:
  {{- include "tgsync.metadata" . | nindent 2 }}
spec:
  replicas: {{ $replicas }}
  strategy:
    type: RollingUpdate
    {{- if $apart }}
    # There may be no node for one more replica, so one makes room while the others stay warm.
    rollingUpdate: {maxSurge: 0, maxUnavailable: 1}
    {{- else }}
    rollingUpdate: {maxSurge: 1, maxUnavailable: 0}
    {{- end }}
  selector:
    matchLabels:
      {{- include "tgsync.selector" . | nindent 6 }}
  template:
    metadata:
      labels:
        {{- include "tgsync.labels" . | nindent 8 }}
        {{- if $apart }}
        # Only pods with this label repel each other, so an update that drops the rule can start.
        tgsync.dev/one-per-node: "true"
        {{- end }}
        {{- with .Values.podLabels }}
        {{- toYaml . | nindent 8 }}
        {{- end }}
      {{- with $annotations }}
      annotations:
        {{- toYaml . | nindent 8 }}
      {{- end }}
    spec:
      serviceAccountName: {{ include "tgsync.serviceAccount" . | quote }}
      automountServiceAccountToken: true
      enableServiceLinks: false
      {{- with kindIs "invalid" .Values.priorityClassName | ternary $critical .Values.priorityClassName }}
      priorityClassName: {{ quote . }}
      {{- end }}
      securityContext:
        runAsNonRoot: true
        runAsUser: 65532
        runAsGroup: 65532
        fsGroup: 65532
        seccompProfile: {type: RuntimeDefault}
      containers:
        - name: tgsync
          {{- if $image.digest }}
          image: {{ printf "%s@%s" $image.repository $image.digest | quote }}
          {{- else }}
          image: {{ printf "%s:%s" $image.repository ($image.tag | default .Chart.AppVersion) | quote }}
          {{- end }}
          imagePullPolicy: {{ $image.pullPolicy }}
          args: [run, --config, /etc/tgsync/config/tgsync.yaml{{ if include "tgsync.selfSigned" . }}, --self-signed, {{ include "tgsync.name" . | quote }}{{ end }}]
          env:
            - name: POD_NAME
              valueFrom: {fieldRef: {fieldPath: metadata.name}}
            - name: POD_NAMESPACE
              valueFrom: {fieldRef: {fieldPath: metadata.namespace}}
            {{- with .Values.aws.region }}
            - name: AWS_REGION
              value: {{ quote . }}
            {{- end }}
            {{- with .Values.env }}
            {{- toYaml . | nindent 12 }}
            {{- end }}
          ports:
            - name: admin
              containerPort: {{ $settings.admin.listen | splitList ":" | last | int }}
            {{- if $webhook }}
            - name: webhook
              containerPort: {{ $settings.webhook.listen | splitList ":" | last | int }}
            {{- end }}
          # tgsync gives its engine 5 s to answer either probe.
          livenessProbe:
            httpGet: {path: /healthz, port: admin}
            periodSeconds: 10
            timeoutSeconds: 6
          readinessProbe:
            httpGet: {path: /readyz, port: admin}
            periodSeconds: 2
            timeoutSeconds: 6
          resources:
            {{- toYaml .Values.resources | nindent 12 }}
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: {drop: [ALL]}
          terminationMessagePolicy: FallbackToLogsOnError
          volumeMounts:
            - {name: config, mountPath: /etc/tgsync/config, readOnly: true}
            {{- if $tlsSecret }}
            - {name: tls, mountPath: /etc/tgsync/tls, readOnly: true}
            {{- end }}
            {{- with .Values.extraVolumeMounts }}
            {{- toYaml . | nindent 12 }}
            {{- end }}
      volumes:
        - name: config
          {{- with .Values.existingConfigMap }}
          configMap: {name: {{ quote . }}}
          {{- else }}
          downwardAPI:
            items:
              - {path: tgsync.yaml, fieldRef: {fieldPath: "metadata.annotations['tgsync.dev/config']"}}
          {{- end }}
        {{- if $tlsSecret }}
        - name: tls
          secret: {secretName: {{ quote $tlsSecret }}}
        {{- end }}
        {{- with .Values.extraVolumes }}
        {{- toYaml . | nindent 8 }}
        {{- end }}
      {{- if or $apart .Values.nodeAffinity }}
      affinity:
        {{- with .Values.nodeAffinity }}
        nodeAffinity:
          {{- toYaml . | nindent 10 }}
        {{- end }}
        {{- if $apart }}
        podAntiAffinity:
          requiredDuringSchedulingIgnoredDuringExecution:
            - topologyKey: kubernetes.io/hostname
              labelSelector:
                matchLabels:
                  {{- include "tgsync.selector" . | nindent 18 }}
                  tgsync.dev/one-per-node: "true"
        {{- end }}
      {{- end }}
      topologySpreadConstraints:
        {{- range $apart | ternary (list) (list "kubernetes.io/hostname") | concat (list "topology.kubernetes.io/zone") }}
        - topologyKey: {{ . }}
          maxSkew: 1
          whenUnsatisfiable: ScheduleAnyway
          matchLabelKeys: [pod-template-hash]
          labelSelector:
            matchLabels:
              {{- include "tgsync.selector" $ | nindent 14 }}
        {{- end }}
      {{- with pick .Values "nodeSelector" "tolerations" "imagePullSecrets" }}
      {{- range $key, $value := . }}
      {{- if $value }}
      {{- dict $key $value | toYaml | nindent 6 }}
      {{- end }}
      {{- end }}
      {{- end }}

{{- $s := include "watchwright.settings" . | fromYaml -}}
apiVersion: apps/v1
kind: Deployment
{{- /* A Deployment's selector cannot be changed, so the one with another selector has another name. */}}
{{ include "watchwright.metadata" (list (eq $s.trainer "beside" | ternary "watchwright-trainer" "watchwright") .) }}
spec:
  replicas: {{ .Values.replicas }}
  {{- if .Values.hostNetwork }}
  # A node has room for one Pod's ports, so with as many replicas as nodes an old Pod has to go first.
  strategy:
    rollingUpdate: {maxSurge: 0, maxUnavailable: 1}
  {{- end }}
  selector:
    matchLabels: {{- toYaml $s.selector | nindent 6 }}
  template:
    metadata:
      labels: {{- toYaml $s.podLabels | nindent 8 }}
      {{- /* values-trainer.yaml keeps the default webhook port out of an Istio sidecar. */}}
      {{- $annotations := merge (deepCopy (.Values.podAnnotations | default dict)) (dict "cluster-autoscaler.kubernetes.io/safe-to-evict-local-volumes" "spill") }}
      {{- $bypass := "traffic.sidecar.istio.io/excludeInboundPorts" }}
      {{- if eq (get $annotations $bypass | toString) "9443" }}{{ $_ := set $annotations $bypass (toString $s.ports.webhook) }}{{ end }}
      {{- with $annotations }}
      annotations: {{- toYaml . | nindent 8 }}
      {{- end }}
    spec:
      {{- range $field := list "imagePullSecrets" "priorityClassName" "nodeSelector" "tolerations" "affinity" }}
      {{- with get $.Values $field }}
      {{ $field }}: {{- toYaml . | nindent 8 }}
      {{- end }}
      {{- end }}
      serviceAccountName: watchwright
      enableServiceLinks: false
      {{- if .Values.hostNetwork }}
      hostNetwork: true
      dnsPolicy: ClusterFirstWithHostNet
      {{- end }}
      {{- $restricted := dict "runAsNonRoot" true "seccompProfile" (dict "type" "RuntimeDefault") }}
      securityContext: {{- mergeOverwrite $restricted (.Values.podSecurityContext | default dict) | toYaml | nindent 8 }}
      topologySpreadConstraints:
        - maxSkew: 1
          topologyKey: kubernetes.io/hostname
          whenUnsatisfiable: ScheduleAnyway
          labelSelector:
            matchLabels: {{- toYaml $s.selector | nindent 14 }}
      containers:
        - name: watchwright
          image: {{ printf "%s:%v" .Values.image.repository .Values.image.tag | quote }}
          args:
            - run
            - --spec=/etc/watchwright/spec.yaml
            - --spill-dir=/var/cache/watchwright
            {{- with .Values.specSelector }}
            {{- if not (kindIs "string" .) }}{{ fail "specSelector must be text, such as watchwright.dev/spec=true" }}{{ end }}
            - {{ printf "--spec-selector=%s" . | quote }}
            {{- end }}
            {{- if (.Values.watchSpecs).enabled }}
            - --watch-specs
            {{- end }}
            - --leader-elect
            - --debug-bind-address=127.0.0.1:{{ $s.ports.debug }}
            {{- if ne (int $s.ports.health) 8081 }}
            - --health-probe-bind-address=:{{ $s.ports.health }}
            {{- end }}
            {{- if $s.trainer }}
            - --leader-elect-resource-name=trainer.kubeflow.org
            - --leader-elect-resource-namespace=$(POD_NAMESPACE)
            {{- end }}
            {{- if $s.webhooks }}
            - --webhook-bind-address=:{{ $s.ports.webhook }}
            - {{ printf "--webhook-cert-secret=$(POD_NAMESPACE)/%s" $s.secret | quote }}
            - {{ printf "--webhook-hosts=%s.$(POD_NAMESPACE).svc" $s.service | quote }}
            {{- end }}
            {{- if $s.secureMetrics }}
            - --metrics-bind-address=:{{ $s.ports.secureMetrics }}
            - --metrics-secure
            - --metrics-auth={{ $s.metricsAuth }}
            {{- if $s.plainMetrics }}
            - --metrics-plain-bind-address=:{{ $s.ports.metrics }}
            {{- end }}
            {{- else if ne (int $s.ports.metrics) 8080 }}
            - --metrics-bind-address=:{{ $s.ports.metrics }}
            {{- end }}
            {{- range .Values.extraArgs }}
            - {{ quote . }}
            {{- end }}
          {{- if $s.webhooks }}
          env:
            - name: POD_NAMESPACE
              valueFrom:
                fieldRef:
                  fieldPath: metadata.namespace
          lifecycle:
            # The API server goes on calling a stopping Pod until it has left the Service's endpoints.
            preStop:
              sleep:
                seconds: 5
          {{- end }}
          ports:
            - name: metrics
              containerPort: {{ ternary $s.ports.secureMetrics $s.ports.metrics $s.secureMetrics }}
            {{- if and $s.secureMetrics $s.plainMetrics }}
            - name: plain-metrics
              containerPort: {{ $s.ports.metrics }}
            {{- end }}
            {{- if $s.webhooks }}
            - name: webhook
              containerPort: {{ $s.ports.webhook }}
            {{- end }}
            {{- if $s.trainer }}
            - name: status-server
              containerPort: 10443
            {{- end }}
            - name: health
              containerPort: {{ $s.ports.health }}
            {{- if .Values.hostNetwork }}
            - name: debug
              containerPort: {{ $s.ports.debug }}
            {{- end }}
          # On a node that is short of CPU, starting can take longer than the liveness probe allows.
          startupProbe:
            httpGet:
              path: /healthz
              port: health
            periodSeconds: 5
            timeoutSeconds: 5
            failureThreshold: 60
          livenessProbe:
            httpGet:
              path: /healthz
              port: health
            timeoutSeconds: 5
          readinessProbe:
            httpGet:
              path: /readyz
              port: health
            periodSeconds: 5
            timeoutSeconds: 5
          resources: {{- toYaml .Values.resources | nindent 12 }}
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities:
              drop: [ALL]
          volumeMounts:
            - name: spec
              mountPath: /etc/watchwright
              readOnly: true
            - name: spill
              mountPath: /var/cache/watchwright
      volumes:
        - name: spec
          configMap:
            name: watchwright-spec
        # The kubelet evicts a Pod that passes this limit, so it is above that of --spill-limit.
        - name: spill
          emptyDir:
            sizeLimit: 5Gi

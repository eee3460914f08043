apiVersion: apps/v1
kind: Deployment
{{ include "watchwright.metadata" (list "watchwright" .) }}
spec:
  replicas: {{ .Values.replicas }}
  selector:
    matchLabels:
      app.kubernetes.io/name: watchwright
  template:
    metadata:
      labels:
        app.kubernetes.io/name: watchwright
      {{- with .Values.podAnnotations }}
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
      securityContext:
        runAsNonRoot: true
        runAsUser: 65532
        runAsGroup: 65532
        seccompProfile:
          type: RuntimeDefault
      topologySpreadConstraints:
        - maxSkew: 1
          topologyKey: kubernetes.io/hostname
          whenUnsatisfiable: ScheduleAnyway
          labelSelector:
            matchLabels:
              app.kubernetes.io/name: watchwright
      containers:
        - name: watchwright
          image: {{ printf "%s:%v" .Values.image.repository .Values.image.tag | quote }}
          args:
            - run
            - --spec=/etc/watchwright/spec.yaml
            - --leader-elect
            - --debug-bind-address=127.0.0.1:8082
            {{- range .Values.extraArgs }}
            - {{ quote . }}
            {{- end }}
          ports:
            - name: metrics
              containerPort: 8080
            - name: health
              containerPort: 8081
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
      volumes:
        - name: spec
          configMap:
            name: watchwright-spec

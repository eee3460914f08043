apiVersion: apps/v1
kind: Deployment
metadata:
  name: watchwright
  namespace: watchwright-system
spec:
  replicas: 2
  selector:
    matchLabels:
      app.kubernetes.io/name: watchwright
  template:
    metadata:
      labels:
        app.kubernetes.io/name: watchwright
        # Every variant has this label, even where app.kubernetes.io/name has to be Trainer's.
        watchwright.dev/app: watchwright
      annotations:
        # Otherwise the emptyDir would keep the cluster autoscaler from removing the node.
        cluster-autoscaler.kubernetes.io/safe-to-evict-local-volumes: spill
    spec:
      serviceAccountName: watchwright
      # The variables of a Service named watchwright would start with WATCHWRIGHT_, as settings do.
      enableServiceLinks: false
      securityContext:
        # The image names its user. A fixed one here would be refused by OpenShift, which assigns its own.
        runAsNonRoot: true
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
          image: watchwright:dev
          args:
            - run
            - --spec=/etc/watchwright/spec.yaml
            - --spill-dir=/var/cache/watchwright
            - --leader-elect
            - --debug-bind-address=127.0.0.1:8082
          ports:
            - name: metrics
              containerPort: 8080
            - name: health
              containerPort: 8081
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
          resources:
            requests:
              cpu: 50m
              memory: 64Mi
            limits:
              memory: 512Mi
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities:
              drop: [ALL]
          volumeMounts:
            # The whole directory: the kubelet never updates a subPath.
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

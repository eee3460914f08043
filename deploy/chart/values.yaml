# The watch spec: as text (--set-file spec=spec.yaml), or as values with "watches" and "handlers".
# Default: files/spec.yaml, which runs Kubeflow Trainer's TrainJobs.
spec:

rbac:
  create: true
  # What "watchwright rbac --spec spec.yaml --leader-elect" prints (--set-file rbac.roles=rbac.yaml).
  # Required with a spec of your own. A Role in watchwright-system goes to the release's namespace.
  roles: ""

image:
  repository: watchwright
  tag: dev
imagePullSecrets: []

replicas: 2

# More flags for "watchwright run".
extraArgs: []

# Go's memory limit follows limits.memory.
resources:
  requests:
    cpu: 50m
    memory: 64Mi
  limits:
    memory: 512Mi

podAnnotations: {}
priorityClassName: ""
nodeSelector: {}
tolerations: []
affinity: {}

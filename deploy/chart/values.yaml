# The watch spec: as text (--set-file spec=spec.yaml), or as values with "watches" and "handlers".
# Default: files/spec.yaml, which runs Kubeflow Trainer's TrainJobs.
spec:

# Also run the specs in the ConfigMaps that this label selector matches in the release's namespace, such as
# "watchwright.dev/spec". Whoever can write such a ConfigMap acts with Watchwright's permissions.
specSelector: ""

# Also run the WatchSpec objects that teams apply, each as its own service account. This lets Watchwright impersonate every
# service account. Set the budgets with extraArgs.
watchSpecs:
  enabled: false
  # Install the CRD, and add WatchSpecs to the built-in roles "edit" and "view". The CRD stays after an uninstall.
  crd: true

rbac:
  create: true
  # What "watchwright rbac --spec spec.yaml --leader-elect" prints (--set-file rbac.roles=rbac.yaml).
  # Required with a spec of your own. The Lease's rules go to the release's namespace.
  roles: ""

image:
  repository: watchwright
  tag: dev
imagePullSecrets: []

replicas: 2

# Replaces the Kubeflow Trainer controller. Start from values-trainer.yaml.
trainer:
  # "beside" an installed Trainer, or "alone". Either turns on the webhooks and takes Trainer's Lease.
  mode: ""
  # The name of Trainer's Helm release, from which its Service's name and selector follow.
  release: kubeflow-trainer

# Admission webhooks, with a certificate that Watchwright issues and rotates.
webhooks:
  enabled: false
  # Webhook configurations, as text (--set-file webhooks.configurations=webhooks.yaml). The chart points them at
  # its Service. Required with a spec of your own, unless trainer.mode is set. Default: Trainer's.
  configurations: ""
  # Default: watchwright-webhook and watchwright-webhook-cert or, with trainer.mode, Trainer's names.
  serviceName: ""
  secretName: ""

metrics:
  # Serve metrics over TLS on port 8443, in place of plain HTTP on 8080.
  secure: false
  # With secure: check each scraper's token and permissions.
  auth: true
  # With secure: keep port 8080 and the Service watchwright-metrics too, with no TLS and no check.
  keepPlain: false

# The Pods' ports. The Services keep theirs. On a private GKE cluster, the control plane reaches only 443 and 10250.
ports:
  webhook: 9443
  metrics: 8080
  secureMetrics: 8443
  health: 8081
  debug: 8082

# For a control plane that cannot reach the Pods' network, as with an overlay network on EKS. The ports must be
# free on the nodes, and each replica needs a node of its own.
hostNetwork: false

# Allows only these connections to the Pods. Each list holds NetworkPolicy peers; an empty list allows everyone.
networkPolicy:
  enabled: false
  webhooksFrom: []
  # Default: namespaces with the label metrics=enabled.
  metricsFrom:

# More flags for "watchwright run".
extraArgs: []

# Go's memory limit follows limits.memory.
resources:
  requests:
    cpu: 50m
    memory: 64Mi
  limits:
    memory: 512Mi

podLabels: {}
podAnnotations: {}
# Added to runAsNonRoot and the RuntimeDefault seccomp profile. The user is the image's, or OpenShift's.
podSecurityContext: {}
priorityClassName: ""
nodeSelector: {}
tolerations: []
affinity: {}

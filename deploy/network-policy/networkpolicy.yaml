# The kubelet's probes need no rule: a Pod's own node can always reach it.
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata:
  name: watchwright
spec:
  podSelector:
    matchLabels:
      watchwright.dev/app: watchwright
  policyTypes: [Ingress]
  ingress:
    # Webhooks. The API server has no labels to select. If you know its addresses, add them as "from".
    - ports:
        - port: 9443
    # The status server for TrainJobs, which Pods in any namespace call.
    - ports:
        - port: 10443
    # Metrics, without and with TLS.
    - ports:
        - port: 8080
        - port: 8443
      from:
        - namespaceSelector:
            matchLabels:
              metrics: enabled

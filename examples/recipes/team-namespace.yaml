# Gives each namespace that has the label "team" a quota with default requests, a RoleBinding for the group of that name, and a
# NetworkPolicy that admits traffic only from the same team's namespaces.
# A namespace that loses the label keeps only the NetworkPolicy.
apiVersion: watchwright.dev/v1alpha1
kind: WatchSpec
watches:
  - {name: team-namespaces, apiVersion: v1, kind: Namespace, labelSelector: team, metadataOnly: true, handlers: [team-namespace]}
handlers:
  - name: team-namespace
    type: template
    config:
      # The server refuses a group with no name, so the former team would keep its access. In kube-system, the policy would cut off DNS.
      when: variables.team != "" && !object.metadata.name.startsWith("kube-")
      variables:
        team: object.metadata.labels.team
      children:
        defaults: # The quota refuses a Pod that has no requests.
          object:
            apiVersion: v1
            kind: LimitRange
            metadata: {name: team, namespace: "${object.metadata.name}"}
            spec:
              limits:
                - {type: Container, defaultRequest: {cpu: 100m, memory: 128Mi}}
        quota:
          object:
            apiVersion: v1
            kind: ResourceQuota
            metadata: {name: team, namespace: "${object.metadata.name}"}
            spec:
              hard: {pods: "50", requests.cpu: "20", requests.memory: 64Gi}
        editors:
          object:
            apiVersion: rbac.authorization.k8s.io/v1
            kind: RoleBinding
            metadata: {name: team, namespace: "${object.metadata.name}"}
            roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: edit}
            subjects:
              - {apiGroup: rbac.authorization.k8s.io, kind: Group, name: "${variables.team}"}
        isolation:
          # Deleting this would open the namespace to all traffic. If the label comes back, the policy is taken up again.
          adoptWhen: existing.metadata.annotations["watchwright.dev/template-child"] == "isolation"
          object:
            apiVersion: networking.k8s.io/v1
            kind: NetworkPolicy
            metadata:
              name: team
              namespace: ${object.metadata.name}
              annotations: {watchwright.dev/keep: "true"}
            spec:
              podSelector: {}
              policyTypes: [Ingress]
              ingress:
                - from:
                    - namespaceSelector: {matchLabels: {team: "${variables.team}"}}

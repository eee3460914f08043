# Makes a Deployment for each WebApp, then a Service once a Pod is available, and an Ingress if the WebApp has a host.
# The kind is defined in objects/webapp-crd.yaml.
apiVersion: watchwright.dev/v1alpha1
kind: WatchSpec
watches:
  - {name: webapps, apiVersion: example.watchwright.dev/v1, kind: WebApp, handlers: [webapp]}
handlers:
  - name: webapp
    type: template
    config:
      variables:
        labels: {webapp: "${object.metadata.name}"}
        available: children.?deployment.status.availableReplicas.orValue(0)
      children:
        deployment:
          readyWhen: self.spec.replicas == 0 || self.status.availableReplicas > 0
          object:
            apiVersion: apps/v1
            kind: Deployment
            metadata: {name: "${object.metadata.name}"}
            spec:
              replicas: ${object.spec.?replicas} # Left out, they stay as they are, for an autoscaler to set.
              selector: {matchLabels: "${variables.labels}"}
              template:
                metadata: {labels: "${variables.labels}"}
                spec:
                  containers:
                    - name: web
                      image: ${object.spec.image}
                      ports: [{name: http, containerPort: "${object.spec.?port.orValue(8080)}"}]
        service:
          object:
            apiVersion: v1
            kind: Service
            metadata: {name: "${object.metadata.name}"}
            spec:
              selector: ${children.deployment.spec.selector.matchLabels}
              ports: [{name: http, port: 80, targetPort: http}]
        ingress:
          when: has(object.spec.host) && object.spec.host != "" # A rule with no host would take the requests for every host.
          object:
            apiVersion: networking.k8s.io/v1
            kind: Ingress
            metadata: {name: "${object.metadata.name}"}
            spec:
              rules:
                - host: ${object.spec.host}
                  http:
                    paths:
                      - path: /
                        pathType: Prefix
                        backend: {service: {name: "${children.service.metadata.name}", port: {name: http}}}
      readyCondition: Ready
      status:
        availableReplicas: ${variables.available}
        clusterIP: ${children.service.spec.clusterIP}
        url: http://${children.ingress.spec.rules[0].host}/
        conditions:
          - type: Available
            status: "${variables.available > 0 ? 'True' : 'False'}"
            reason: "${variables.available > 0 ? 'PodsAvailable' : 'NoPodAvailable'}"
            message: "Available Pods: ${variables.available}"

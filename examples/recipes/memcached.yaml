# Declares the kind Memcached, and makes a Deployment and a Service for each. This one file is the whole operator: the CRD is
# made from kinds when the spec starts.
apiVersion: watchwright.dev/v1alpha1
kind: WatchSpec
kinds:
  - apiVersion: example.watchwright.dev/v1
    kind: Memcached
    spec:
      replicas: integer | default=1 minimum=0 maximum=20
      megabytes: integer | default=64 minimum=16 description="The memory for items, in each Pod"
      image: string | default=memcached:1.6
    status:
      endpoint: string
    additionalPrinterColumns:
      - {name: Replicas, type: integer, jsonPath: .spec.replicas}
      - {name: Endpoint, type: string, jsonPath: .status.endpoint}
watches:
  - {name: memcacheds, apiVersion: example.watchwright.dev/v1, kind: Memcached, handlers: [memcached]}
handlers:
  - name: memcached
    type: template
    config:
      variables:
        labels: {memcached: "${object.metadata.name}"}
      children:
        deployment:
          object:
            apiVersion: apps/v1
            kind: Deployment
            metadata: {name: "${object.metadata.name}"}
            spec:
              replicas: ${object.spec.replicas}
              selector: {matchLabels: "${variables.labels}"}
              template:
                metadata: {labels: "${variables.labels}"}
                spec:
                  containers:
                    - name: memcached
                      image: ${object.spec.image}
                      args: ["--memory-limit=${object.spec.megabytes}"]
                      resources: {requests: {memory: "${object.spec.megabytes + 32}Mi"}}
        service:
          object:
            apiVersion: v1
            kind: Service
            metadata: {name: "${object.metadata.name}"}
            spec:
              clusterIP: None # A client spreads its keys over the Pods, so it needs each one's address.
              selector: ${variables.labels}
              ports: [{name: memcache, port: 11211}]
      status:
        endpoint: ${children.service.metadata.name}.${object.metadata.namespace}.svc:11211

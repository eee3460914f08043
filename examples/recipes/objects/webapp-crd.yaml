apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  name: webapps.example.watchwright.dev
spec:
  group: example.watchwright.dev
  scope: Namespaced
  names: {kind: WebApp, plural: webapps}
  versions:
    - name: v1
      served: true
      storage: true
      subresources: {status: {}}
      additionalPrinterColumns:
        - {name: Ready, type: string, jsonPath: '.status.conditions[?(@.type=="Ready")].status'}
        - {name: Available, type: integer, jsonPath: .status.availableReplicas}
        - {name: URL, type: string, jsonPath: .status.url}
      schema:
        openAPIV3Schema:
          type: object
          required: [spec]
          properties:
            spec:
              type: object
              required: [image]
              properties:
                image: {type: string}
                replicas: {type: integer, minimum: 0}
                port: {type: integer, minimum: 1, maximum: 65535}
                host: {type: string}
            status:
              type: object
              properties:
                observedGeneration: {type: integer}
                availableReplicas: {type: integer}
                clusterIP: {type: string}
                url: {type: string}
                conditions:
                  type: array
                  x-kubernetes-list-type: map
                  x-kubernetes-list-map-keys: [type]
                  items:
                    type: object
                    required: [type, status, lastTransitionTime]
                    properties:
                      type: {type: string}
                      status: {type: string}
                      observedGeneration: {type: integer}
                      reason: {type: string}
                      message: {type: string}
                      lastTransitionTime: {type: string, format: date-time}

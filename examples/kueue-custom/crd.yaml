apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  name: simulations.example.com
spec:
  group: example.com
  scope: Namespaced
  names: {kind: Simulation, plural: simulations}
  versions:
    - name: v1
      served: true
      storage: true
      subresources: {status: {}}
      schema:
        openAPIV3Schema:
          type: object
          properties:
            spec:
              type: object
              properties:
                control:
                  type: object
                  properties:
                    paused: {type: boolean}
                coordinator: {type: object, x-kubernetes-preserve-unknown-fields: true}
                solvers:
                  type: object
                  properties:
                    size: {type: integer}
                    pod: {type: object, x-kubernetes-preserve-unknown-fields: true}
            status:
              type: object
              properties:
                pods: {type: integer}
                phase: {type: string}

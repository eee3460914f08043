apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  name: sites.example.watchwright.dev
spec:
  group: example.watchwright.dev
  scope: Namespaced
  names: {kind: Site, plural: sites}
  versions:
    - name: v1
      served: true
      storage: true
      subresources: {status: {}}
      additionalPrinterColumns:
        - {name: Published, type: integer, jsonPath: .status.published}
      schema:
        openAPIV3Schema:
          type: object
          required: [spec]
          properties:
            spec:
              type: object
              properties:
                pages:
                  type: object
                  additionalProperties: {type: string}
            status:
              type: object
              properties:
                published: {type: integer}
                observedGeneration: {type: integer}

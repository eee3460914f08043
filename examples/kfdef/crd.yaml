apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  name: kfdefs.kfdef.apps.kubeflow.org
spec:
  group: kfdef.apps.kubeflow.org
  scope: Namespaced
  names: {kind: KfDef, listKind: KfDefList, plural: kfdefs, singular: kfdef}
  versions:
    - name: v1
      served: true
      storage: true
      subresources: {status: {}}
      additionalPrinterColumns:
        - {name: Available, type: string, jsonPath: '.status.conditions[?(@.type=="Available")].status'}
        - {name: Reason, type: string, jsonPath: '.status.conditions[?(@.type=="Available")].reason'}
        - {name: Age, type: date, jsonPath: .metadata.creationTimestamp}
      schema:
        openAPIV3Schema:
          description: A KfDef lists kustomize applications to install and to keep installed.
          type: object
          required: [spec]
          properties:
            spec:
              type: object
              properties:
                version:
                  description: A note for readers. It has no effect.
                  type: string
                repos:
                  description: Where the applications come from.
                  type: array
                  maxItems: 100
                  x-kubernetes-list-type: map
                  x-kubernetes-list-map-keys: [name]
                  items:
                    type: object
                    required: [name, uri]
                    properties:
                      name: {type: string, minLength: 1}
                      uri:
                        description: A file:// folder or an https:// tar.gz archive, under the handler's allowedRepos.
                        type: string
                        pattern: ^(file|https)://
                applications:
                  description: What to install, in order. Whatever an earlier list installed and this one does not is deleted.
                  type: array
                  maxItems: 1000
                  items:
                    type: object
                    required: [name, kustomizeConfig]
                    properties:
                      name: {type: string, minLength: 1}
                      kustomizeConfig:
                        type: object
                        required: [repoRef]
                        properties:
                          repoRef:
                            type: object
                            required: [name]
                            properties:
                              name:
                                description: An entry of spec.repos.
                                type: string
                              path:
                                description: A folder with a kustomization, or with base/ and overlays/. The default is the repo's root.
                                type: string
                          overlays:
                            description: Folders of overlays/, stacked on base/ in this order.
                            type: array
                            items: {type: string}
                          parameters:
                            description: Values for the lines of the same names in params.env. The one named namespace also says where an application with a base/ is installed.
                            type: array
                            items:
                              type: object
                              required: [name]
                              properties:
                                name: {type: string, minLength: 1}
                                value: {type: string}
            status:
              type: object
              properties:
                observedGeneration: {type: integer, format: int64}
                conditions:
                  description: Available, Progressing and Degraded. One of them is true.
                  type: array
                  x-kubernetes-list-type: map
                  x-kubernetes-list-map-keys: [type]
                  items:
                    type: object
                    required: [type, status]
                    properties:
                      type: {type: string}
                      status: {type: string, enum: ["True", "False", Unknown]}
                      reason: {type: string}
                      message: {type: string}
                      lastTransitionTime: {type: string, format: date-time}

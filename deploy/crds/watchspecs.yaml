apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  name: watchspecs.watchwright.dev
spec:
  group: watchwright.dev
  names:
    kind: WatchSpec
    listKind: WatchSpecList
    plural: watchspecs
    singular: watchspec
  scope: Namespaced
  versions:
  - additionalPrinterColumns:
    - jsonPath: .status.conditions[?(@.type=="Ready")].status
      name: Ready
      priority: 0
      type: string
    - jsonPath: .status.conditions[?(@.type=="Ready")].reason
      name: Reason
      priority: 0
      type: string
    - jsonPath: .status.objects
      name: Objects
      priority: 0
      type: integer
    - jsonPath: .status.bytes
      name: Bytes
      priority: 0
      type: string
    - jsonPath: .serviceAccountName
      name: Account
      priority: 1
      type: string
    - jsonPath: .status.conditions[?(@.type=="Ready")].message
      name: Message
      priority: 1
      type: string
    - jsonPath: .metadata.creationTimestamp
      name: Age
      priority: 0
      type: date
    name: v1alpha1
    schema:
      openAPIV3Schema:
        description: Watches and handlers that run as one service account.
        properties:
          handlers:
            description: Only for a handler that takes settings, or a second instance
              of one.
            items:
              nullable: true
              properties:
                config:
                  description: The handler's own settings.
                  nullable: true
                  x-kubernetes-preserve-unknown-fields: true
                confirm:
                  description: 'Allows the deletions that follow from an edit: the
                    digest that render prints, or always.'
                  nullable: true
                  type: string
                name:
                  description: The name that watches refer to.
                  nullable: true
                  type: string
                timeout:
                  description: 'The deadline for one reconcile. Default: 2m.'
                  nullable: true
                  type: string
                type:
                  description: 'A registered type. Default: the name.'
                  nullable: true
                  type: string
                workers:
                  description: 'The number of concurrent reconciles. Default: 16.'
                  nullable: true
                  type: integer
              type: object
              x-kubernetes-preserve-unknown-fields: true
            nullable: true
            type: array
          kinds:
            description: New kinds, whose CRDs are made before the watches start.
            items:
              nullable: true
              properties:
                additionalPrinterColumns:
                  description: What kubectl get shows, beside Ready and Age.
                  items:
                    nullable: true
                    properties:
                      description:
                        nullable: true
                        type: string
                      format:
                        nullable: true
                        type: string
                      jsonPath:
                        description: Such as .spec.replicas.
                        nullable: true
                        type: string
                      name:
                        nullable: true
                        type: string
                      priority:
                        description: If set, the column is shown only with -o wide.
                        nullable: true
                        type: integer
                      type:
                        description: string, integer, number, boolean or date.
                        nullable: true
                        type: string
                    type: object
                    x-kubernetes-preserve-unknown-fields: true
                  nullable: true
                  type: array
                apiVersion:
                  description: A group of your own and a version, such as example.com/v1.
                  nullable: true
                  type: string
                categories:
                  items:
                    nullable: true
                    type: string
                  nullable: true
                  type: array
                kind:
                  nullable: true
                  type: string
                plural:
                  description: 'Default: the kind in lower case, as a regular English
                    plural.'
                  nullable: true
                  type: string
                scope:
                  description: 'Namespaced or Cluster. Default: Namespaced.'
                  nullable: true
                  type: string
                shortNames:
                  items:
                    nullable: true
                    type: string
                  nullable: true
                  type: array
                spec:
                  description: 'The fields of the spec, such as replicas: integer
                    | default=1.'
                  nullable: true
                  x-kubernetes-preserve-unknown-fields: true
                status:
                  description: The fields of the status, beside conditions and observedGeneration.
                  nullable: true
                  x-kubernetes-preserve-unknown-fields: true
                types:
                  description: Named types, for the items of lists and the values
                    of maps.
                  nullable: true
                  x-kubernetes-preserve-unknown-fields: true
              type: object
              x-kubernetes-preserve-unknown-fields: true
            nullable: true
            type: array
          metadata:
            type: object
          onRemoval:
            description: 'What deleting the WatchSpec object does to its children:
              Release, the default, or Prune.'
            nullable: true
            type: string
          serviceAccountName:
            description: The account in the spec's namespace that it runs as. A WatchSpec
              object needs one.
            nullable: true
            type: string
          status:
            default:
              observedGeneration: -1
            nullable: true
            properties:
              bytes:
                description: The size of the spec's caches, to within a quarter.
                nullable: true
                x-kubernetes-preserve-unknown-fields: true
              conditions:
                items:
                  nullable: true
                  properties:
                    lastTransitionTime:
                      nullable: true
                      x-kubernetes-preserve-unknown-fields: true
                    message:
                      nullable: true
                      type: string
                    observedGeneration:
                      nullable: true
                      type: integer
                    reason:
                      nullable: true
                      type: string
                    status:
                      nullable: true
                      type: string
                    type:
                      nullable: true
                      type: string
                  type: object
                  x-kubernetes-preserve-unknown-fields: true
                nullable: true
                type: array
              former:
                description: Earlier versions with a handler, kind or namespace that
                  an edit has dropped.
                items:
                  nullable: true
                  type: string
                nullable: true
                type: array
              lastGood:
                description: The last version that was put in effect, as JSON.
                nullable: true
                type: string
              lastGoodGeneration:
                nullable: true
                type: integer
              objects:
                description: The objects in the spec's caches.
                nullable: true
                type: integer
              observedGeneration:
                nullable: true
                type: integer
            type: object
            x-kubernetes-preserve-unknown-fields: true
          watches:
            items:
              nullable: true
              properties:
                annotationSelector:
                  description: Like labelSelector, but applied before caching and
                    not by the server.
                  nullable: true
                  x-kubernetes-preserve-unknown-fields: true
                apiVersion:
                  nullable: true
                  type: string
                backfill:
                  description: Label the owned objects that the selector would miss.
                  nullable: true
                  properties:
                    label:
                      description: The key to set. Its value is the owner's name.
                      nullable: true
                      type: string
                  type: object
                  x-kubernetes-preserve-unknown-fields: true
                dropManagedFields:
                  description: For an operator's cache, which keeps metadata.managedFields.
                    The engine always drops them.
                  nullable: true
                  type: boolean
                fieldSelector:
                  description: Sent to the server, such as status.phase=Running.
                  nullable: true
                  type: string
                fields:
                  description: 'Paths to cache beside metadata, such as status.phase.
                    Default: the whole object.'
                  items:
                    nullable: true
                    type: string
                  nullable: true
                  type: array
                handlers:
                  description: The handlers to call. A watch with none only fills
                    a cache.
                  items:
                    nullable: true
                    type: string
                  nullable: true
                  type: array
                indexes:
                  description: Paths that a handler can list by without a scan of
                    the cache, such as spec.nodeName.
                  items:
                    nullable: true
                    type: string
                  nullable: true
                  type: array
                kind:
                  description: A kind, or * for every kind of the API group.
                  nullable: true
                  type: string
                labelSelector:
                  description: Sent to the server. Quote a string that starts with
                    an exclamation mark.
                  nullable: true
                  x-kubernetes-preserve-unknown-fields: true
                maxBytes:
                  description: 'The cache''s memory limit, such as 64Mi. Default:
                    none.'
                  nullable: true
                  x-kubernetes-preserve-unknown-fields: true
                metadataOnly:
                  description: Request and cache only metadata.
                  nullable: true
                  type: boolean
                name:
                  description: Identifies the watch in metrics and messages.
                  nullable: true
                  type: string
                namespaceSelector:
                  description: Watch only the namespaces with these labels. Not with
                    namespaces.
                  nullable: true
                  x-kubernetes-preserve-unknown-fields: true
                namespaces:
                  description: 'Watch only these namespaces, which needs only Roles.
                    Default: all.'
                  items:
                    nullable: true
                    type: string
                  nullable: true
                  type: array
                optional:
                  description: Let the handlers run while the kind is not served.
                  nullable: true
                  type: boolean
                owner:
                  description: Reconcile this owner instead of the object.
                  nullable: true
                  properties:
                    annotation:
                      description: An annotation whose value is the owner's namespace/name,
                        or name.
                      nullable: true
                      type: string
                    apiVersion:
                      nullable: true
                      type: string
                    kind:
                      nullable: true
                      type: string
                    label:
                      description: A label whose value is the owner's name.
                      nullable: true
                      type: string
                    through:
                      description: The kinds between the object and its owner, nearest
                        first.
                      items:
                        nullable: true
                        properties:
                          apiVersion:
                            nullable: true
                            type: string
                          kind:
                            nullable: true
                            type: string
                        type: object
                        x-kubernetes-preserve-unknown-fields: true
                      nullable: true
                      type: array
                  type: object
                  x-kubernetes-preserve-unknown-fields: true
                resync:
                  description: 'Reconcile every object again at this interval. Default:
                    never.'
                  nullable: true
                  type: string
                when:
                  description: CEL over object and oldObject. An add or update event
                    is dropped if it is false.
                  nullable: true
                  type: string
              type: object
              x-kubernetes-preserve-unknown-fields: true
            nullable: true
            type: array
        required:
        - serviceAccountName
        - watches
        type: object
        x-kubernetes-preserve-unknown-fields: true
    served: true
    storage: true
    subresources:
      status: {}

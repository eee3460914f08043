apiVersion: watchwright.dev/v1alpha1
kind: WatchSpec
watches:
  - name: namespaces
    apiVersion: v1
    kind: Namespace
    metadataOnly: true
    handlers: [log]

apiVersion: watchwright.dev/v1alpha1
kind: WatchSpec
watches:
  - name: configmaps
    apiVersion: v1
    kind: ConfigMap
    labelSelector: example.com/count-keys
    handlers: [count]

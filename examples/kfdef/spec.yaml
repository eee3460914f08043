apiVersion: watchwright.dev/v1alpha1
kind: WatchSpec
watches:
  - name: kfdefs
    apiVersion: kfdef.apps.kubeflow.org/v1
    kind: KfDef
    handlers: [kfdef]
handlers:
  - name: kfdef
    config:
      allowedRepos: ["file:///srv/manifests"]
      allowedNamespaces: [default]

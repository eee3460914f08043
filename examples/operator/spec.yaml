# Of all the Secrets in the cluster, cache those that the operator made.
apiVersion: watchwright.dev/v1alpha1
kind: WatchSpec
watches:
  - name: secrets
    apiVersion: v1
    kind: Secret
    labelSelector: example.com/account
    owner: {apiVersion: v1, kind: ServiceAccount}
    backfill: {label: example.com/account}

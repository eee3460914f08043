# Optional. Add it to a kustomization beside the base or an overlay, whose namespace it must have.
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
namespace: watchwright-system
resources:
  - networkpolicy.yaml
labels:
  - pairs:
      app.kubernetes.io/name: watchwright

# Trainer's objects, with no fields. Applying this server-side makes the field manager give up its share of them.
# Use it only as docs/trainer-migration.md says: a field that no other manager owns is removed.
apiVersion: v1
kind: Service
metadata:
  name: kubeflow-trainer-controller-manager
---
apiVersion: v1
kind: ConfigMap
metadata:
  name: kubeflow-trainer-public
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: kubeflow-trainer-public
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  name: kubeflow-trainer-public
---
apiVersion: admissionregistration.k8s.io/v1
kind: MutatingWebhookConfiguration
metadata:
  name: defaulter.trainer.kubeflow.org
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingWebhookConfiguration
metadata:
  name: validator.trainer.kubeflow.org

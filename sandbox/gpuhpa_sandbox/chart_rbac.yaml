# Generated from deploy/helm/gpuhpa by `make generate`. Do not edit.
apiVersion: v1
kind: ServiceAccount
metadata:
  name: gpuhpa
  namespace: "gpuhpa"
  labels:
    app.kubernetes.io/name: gpuhpa
    app.kubernetes.io/component: adapter
    app.kubernetes.io/instance: "gpuhpa"
    app.kubernetes.io/version: "0.1.0"
---
apiVersion: v1
kind: ServiceAccount
metadata:
  name: gpuhpa-controller
  namespace: "gpuhpa"
  labels:
    app.kubernetes.io/name: gpuhpa
    app.kubernetes.io/component: controller
    app.kubernetes.io/instance: "gpuhpa"
    app.kubernetes.io/version: "0.1.0"
---
apiVersion: v1
kind: ServiceAccount
metadata:
  name: gpuhpa-exporter
  namespace: "gpuhpa"
  labels:
    app.kubernetes.io/name: gpuhpa
    app.kubernetes.io/component: exporter
    app.kubernetes.io/instance: "gpuhpa"
    app.kubernetes.io/version: "0.1.0"
automountServiceAccountToken: false
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: gpuhpa
  labels:
    app.kubernetes.io/name: gpuhpa
    app.kubernetes.io/component: adapter
    app.kubernetes.io/instance: "gpuhpa"
    app.kubernetes.io/version: "0.1.0"
rules:
  - apiGroups: [""]
    resources: [pods, nodes, namespaces, replicationcontrollers]
    verbs: [list, watch]
  # The owners of pods, to find the pods behind an Object metric.
  - apiGroups: [apps]
    resources: [deployments, replicasets, statefulsets, daemonsets]
    verbs: [list, watch]
  - apiGroups: [batch]
    resources: [jobs, cronjobs]
    verbs: [list, watch]
  - apiGroups: [kubeflow.org]
    resources: [pytorchjobs, mpijobs, tfjobs, paddlejobs, xgboostjobs, jaxjobs]
    verbs: [list, watch]
  - apiGroups: [trainer.kubeflow.org]
    resources: [trainjobs]
    verbs: [list, watch]
  - apiGroups: [batch.volcano.sh]
    resources: [jobs]
    verbs: [list, watch]
  - apiGroups: [jobset.x-k8s.io]
    resources: [jobsets]
    verbs: [list, watch]
  - apiGroups: [leaderworkerset.x-k8s.io]
    resources: [leaderworkersets]
    verbs: [list, watch]
  - apiGroups: [ray.io]
    resources: [rayclusters, rayjobs, rayservices]
    verbs: [list, watch]
  # To fill in caBundle.
  - apiGroups: [apiregistration.k8s.io]
    resources: [apiservices]
    resourceNames:
      - v1beta2.custom.metrics.k8s.io
      - v1beta1.custom.metrics.k8s.io
      - v1beta1.external.metrics.k8s.io
    verbs: [get, list, watch, patch]
---
# Whoever may view a namespace may read its GPU metrics.
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: gpuhpa-metrics-reader
  labels:
    app.kubernetes.io/name: gpuhpa
    app.kubernetes.io/component: adapter
    app.kubernetes.io/instance: "gpuhpa"
    app.kubernetes.io/version: "0.1.0"
    rbac.authorization.k8s.io/aggregate-to-view: "true"
rules:
  - apiGroups: [custom.metrics.k8s.io]
    resources: ["*"]
    verbs: [get, list]
  - apiGroups: [external.metrics.k8s.io]
    resources: ["*"]
    verbs: [get, list]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: gpuhpa-controller
  labels:
    app.kubernetes.io/name: gpuhpa
    app.kubernetes.io/component: controller
    app.kubernetes.io/instance: "gpuhpa"
    app.kubernetes.io/version: "0.1.0"
rules:
  - apiGroups: [gpuhpa.dev]
    resources: [jobscalers]
    verbs: [list, watch, create, patch, delete]
  - apiGroups: [gpuhpa.dev]
    resources: [jobscalers/status]
    verbs: [patch]
  - apiGroups: [autoscaling]
    resources: [horizontalpodautoscalers]
    verbs: [list, watch, create, patch, delete]
  - apiGroups: [custom.metrics.k8s.io]
    resources: [pods/gpu_utilization, pods/gpu_sm_activity, pods/gpu_power_watts]
    verbs: [get]
  - apiGroups: [""]
    resources: [events]
    verbs: [create]
  # To work out what fits and who is waiting.
  - apiGroups: [""]
    resources: [pods, nodes, resourcequotas]
    verbs: [list, watch]
  - apiGroups: [scheduling.k8s.io]
    resources: [priorityclasses]
    verbs: [list, watch]
  - apiGroups: [scheduling.volcano.sh, scheduling.x-k8s.io]
    resources: [podgroups]
    verbs: [list, watch]
  # Kinds with /scale. The HPA resizes these, so the controller only reads them.
  - apiGroups: [apps]
    resources: [deployments, statefulsets]
    verbs: [list, watch]
  - apiGroups: [kubeflow.org]
    resources: [pytorchjobs, paddlejobs]
    verbs: [list, watch]
  - apiGroups: [leaderworkerset.x-k8s.io]
    resources: [leaderworkersets]
    verbs: [list, watch]
  # Kinds without /scale, to which it passes on the HPA's worker count.
  - apiGroups: [kubeflow.org]
    resources: [mpijobs, tfjobs]
    verbs: [list, watch, patch]
  - apiGroups: [batch, batch.volcano.sh]
    resources: [jobs]
    verbs: [list, watch, patch]
---
# Whoever may edit a namespace may already create HPAs in it.
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: gpuhpa-jobscaler-editor
  labels:
    app.kubernetes.io/name: gpuhpa
    app.kubernetes.io/component: controller
    app.kubernetes.io/instance: "gpuhpa"
    app.kubernetes.io/version: "0.1.0"
    rbac.authorization.k8s.io/aggregate-to-edit: "true"
rules:
  - apiGroups: [gpuhpa.dev]
    resources: [jobscalers]
    verbs: [create, update, patch, delete, deletecollection]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: gpuhpa-jobscaler-viewer
  labels:
    app.kubernetes.io/name: gpuhpa
    app.kubernetes.io/component: controller
    app.kubernetes.io/instance: "gpuhpa"
    app.kubernetes.io/version: "0.1.0"
    rbac.authorization.k8s.io/aggregate-to-view: "true"
rules:
  - apiGroups: [gpuhpa.dev]
    resources: [jobscalers]
    verbs: [get, list, watch]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: gpuhpa
  labels:
    app.kubernetes.io/name: gpuhpa
    app.kubernetes.io/component: adapter
    app.kubernetes.io/instance: "gpuhpa"
    app.kubernetes.io/version: "0.1.0"
roleRef:
  apiGroup: rbac.authorization.k8s.io
  kind: ClusterRole
  name: gpuhpa
subjects:
  - kind: ServiceAccount
    name: gpuhpa
    namespace: gpuhpa
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: gpuhpa-auth-delegator
  labels:
    app.kubernetes.io/name: gpuhpa
    app.kubernetes.io/component: adapter
    app.kubernetes.io/instance: "gpuhpa"
    app.kubernetes.io/version: "0.1.0"
roleRef:
  apiGroup: rbac.authorization.k8s.io
  kind: ClusterRole
  name: system:auth-delegator
subjects:
  - kind: ServiceAccount
    name: gpuhpa
    namespace: gpuhpa
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: gpuhpa-controller
  labels:
    app.kubernetes.io/name: gpuhpa
    app.kubernetes.io/component: controller
    app.kubernetes.io/instance: "gpuhpa"
    app.kubernetes.io/version: "0.1.0"
roleRef:
  apiGroup: rbac.authorization.k8s.io
  kind: ClusterRole
  name: gpuhpa-controller
subjects:
  - kind: ServiceAccount
    name: gpuhpa-controller
    namespace: gpuhpa
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: gpuhpa
  namespace: "gpuhpa"
  labels:
    app.kubernetes.io/name: gpuhpa
    app.kubernetes.io/component: adapter
    app.kubernetes.io/instance: "gpuhpa"
    app.kubernetes.io/version: "0.1.0"
rules:
  - apiGroups: [discovery.k8s.io]
    resources: [endpointslices]
    verbs: [list, watch]
  - apiGroups: [""]
    resources: [secrets]
    resourceNames:
      - gpuhpa-certificates
      - gpuhpa-exporter-certificate
    verbs: [get, list, watch, update]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: gpuhpa-controller
  namespace: "gpuhpa"
  labels:
    app.kubernetes.io/name: gpuhpa
    app.kubernetes.io/component: controller
    app.kubernetes.io/instance: "gpuhpa"
    app.kubernetes.io/version: "0.1.0"
rules:
  - apiGroups: [coordination.k8s.io]
    resources: [leases]
    verbs: [create]
  - apiGroups: [coordination.k8s.io]
    resources: [leases]
    resourceNames: [gpuhpa-controller]
    verbs: [get, update]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  name: gpuhpa-authentication-reader
  namespace: kube-system
  labels:
    app.kubernetes.io/name: gpuhpa
    app.kubernetes.io/component: adapter
    app.kubernetes.io/instance: "gpuhpa"
    app.kubernetes.io/version: "0.1.0"
roleRef:
  apiGroup: rbac.authorization.k8s.io
  kind: Role
  name: extension-apiserver-authentication-reader
subjects:
  - kind: ServiceAccount
    name: gpuhpa
    namespace: gpuhpa
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  name: gpuhpa
  namespace: "gpuhpa"
  labels:
    app.kubernetes.io/name: gpuhpa
    app.kubernetes.io/component: adapter
    app.kubernetes.io/instance: "gpuhpa"
    app.kubernetes.io/version: "0.1.0"
roleRef:
  apiGroup: rbac.authorization.k8s.io
  kind: Role
  name: gpuhpa
subjects:
  - kind: ServiceAccount
    name: gpuhpa
    namespace: gpuhpa
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  name: gpuhpa-controller
  namespace: "gpuhpa"
  labels:
    app.kubernetes.io/name: gpuhpa
    app.kubernetes.io/component: controller
    app.kubernetes.io/instance: "gpuhpa"
    app.kubernetes.io/version: "0.1.0"
roleRef:
  apiGroup: rbac.authorization.k8s.io
  kind: Role
  name: gpuhpa-controller
subjects:
  - kind: ServiceAccount
    name: gpuhpa-controller
    namespace: gpuhpa

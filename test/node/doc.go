// Package node runs Watchwright as it is deployed: from its image, in Pods, on a real kubelet.
//
// [Main] moves the tests into a network namespace of their own, and starts a control plane there and one node
// in a QEMU virtual machine. The kubelet and the container runtime never run on the host's kernel. Two runs
// share only the downloads in bin/, so they can run at the same time.
//
// The tests share the node and do not run in parallel. Each installs what it needs and removes it again.
// In a test, n has the methods of a cluster.Cluster, and Deploy, Import and Kubectl. A failed test shows the
// Pods, Events and logs of its namespace. With -stay the cluster stays up afterwards, and the run prints how to reach it.
//
// The control plane, its scheduler and JobSet are the pinned programs. CoreDNS, the kubelet and kube-proxy come from
// conda-forge, at a version that the skew policy allows. Linux, containerd, runc and the bridge CNI plugin are Debian's
// packages, unpacked into bin/node-packages and never installed. The kubelet delivers a ConfigMap's edit four times as
// often as by default.
//
// To test another build, set TEST_WATCHWRIGHT_IMAGE to the absolute path of an archive named watchwright:dev.
// TEST_KUBERNETES names another conda environment than the one that .ci/install makes.
//
// Everything here has the build tag "node", and needs root and the programs of .ci/install.
package node

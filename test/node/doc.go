// Package node runs Watchwright as it is deployed: from its image, in Pods, on a real kubelet.
//
// [Main] moves the tests into a network namespace of their own, and starts a control plane there and one node
// in a QEMU virtual machine. The kubelet and the container runtime never run on the host's kernel. Two runs
// share only the downloads in bin/, so they can run at the same time.
//
// The tests share the node and do not run in parallel. Each installs what it needs and removes it again.
// Everything here has the build tag "node", and needs root and the programs of .ci/install.
package node

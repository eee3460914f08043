package render

import (
	"cmp"
	"fmt"
	"slices"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/util/validation/field"
	"k8s.io/utils/ptr"

	"github.com/watchwright/watchwright/handlers/internal/trainer/api"
)

// mpi lets a launcher start ranks on its workers over SSH.
type mpi struct{ *api.MPIPolicy }

const (
	hostfileDir  = "/etc/mpi"
	hostfileKey  = "hostfile"
	hostfilePath = hostfileDir + "/" + hostfileKey
	sshOptions   = "-o ConnectionAttempts=10"
	// mpiRole tells an image made for MPICH or Intel MPI whether it is the launcher or a worker.
	mpiRole = "K_MPI_JOB_ROLE"
	// SSHPublicKey is the key of the SSH Secret that holds the authorized_keys line.
	SSHPublicKey = "ssh-publickey"
)

// The variables from which the implementation and the slots of an existing JobSet are read.
const (
	openMPISlots  = "OMPI_MCA_orte_set_default_slots"
	intelSlots    = "I_MPI_PERHOST"
	mpichHostfile = "HYDRA_HOST_FILE"
)

func launcherEnv(implementation string, slots int64) []api.EnvVar {
	switch implementation {
	case api.MPICH:
		return []api.EnvVar{literal(mpichHostfile, hostfilePath), literal("HYDRA_LAUNCH_EXTRA_ARGS", sshOptions)}
	case api.IntelMPI:
		return []api.EnvVar{
			literal("I_MPI_HYDRA_HOST_FILE", hostfilePath),
			literal("I_MPI_HYDRA_BOOTSTRAP_EXEC_EXTRA_ARGS", sshOptions),
			literal(intelSlots, slots),
		}
	}
	// Open MPI 4 reads the first four, and Open MPI 5 the rest.
	return []api.EnvVar{
		literal("OMPI_MCA_orte_default_hostfile", hostfilePath),
		literal("OMPI_MCA_orte_keep_fqdn_hostnames", true),
		literal(openMPISlots, slots),
		literal("OMPI_MCA_plm_rsh_args", sshOptions),
		literal("PRTE_MCA_prte_default_hostfile", hostfilePath),
		literal("PRTE_MCA_prte_keep_fqdn_hostnames", false),
		literal("PRTE_MCA_prte_set_default_slots", slots),
		literal("PRTE_MCA_plm_ssh_args", sshOptions),
	}
}

func (m mpi) check(b *builder) field.ErrorList {
	launcher, workers := b.spec.Job(api.Launcher), b.spec.Job(api.Node)
	errs := slices.Concat(b.oneReplica("MPI", launcher), b.oneReplica("MPI", workers), b.reserved(launcherEnv(b.options.MPIImplementation, 0)))
	if n := ptr.Deref(b.overrides.NumNodes, 0); m.RunLauncherAsNode && n >= 2 && (launcher == nil || workers == nil) {
		errs = append(errs, field.Invalid(nodesPath, n, `must be 1 unless the runtime has the jobs "launcher" and "node"`))
	}
	return errs
}

func (m mpi) apply(b *builder) *field.Error {
	if errs := b.options.Validate(); len(errs) > 0 {
		return field.Invalid(field.NewPath("metadata", "annotations"), field.OmitValueType{}, "of the TrainJob or its runtime: "+errs[0].Error())
	}
	if m.Implementation != nil && *m.Implementation == "" {
		b.recordDifference(diffEmptyMPI)
	}
	m.count(b)
	if hosts := b.counts[api.Node] + b.counts[api.Launcher]; hosts > maxHosts {
		return field.Invalid(nodesPath, hosts, fmt.Sprintf("an MPI job may have at most %d pods", maxHosts))
	}
	b.slots = fromNodeSize(b, func(s size) int64 {
		switch {
		case b.overrides.NumProcPerNode != nil:
			return int64(*b.overrides.NumProcPerNode)
		case m.NumProcPerNode <= 1:
			return max(s.gpus, 1)
		}
		return int64(m.NumProcPerNode)
	})

	launcher, workers := b.spec.Job(api.Launcher), b.spec.Job(api.Node)
	m.mountKeys(b, launcher)
	m.mountKeys(b, workers)
	if launcher != nil {
		b.imposeVolumes(byMLPolicy, launcher, volume("mpi-hostfile", "configMap", corev1.ConfigMapVolumeSource{
			LocalObjectReference: corev1.LocalObjectReference{Name: b.job.HostfileName()},
			Items:                []corev1.KeyToPath{{Key: hostfileKey, Path: hostfileKey, Mode: ptr.To[int32](0o444)}},
		}))
		b.imposeMounts(byMLPolicy, launcher.Container(api.Node), api.VolumeMount{Name: "mpi-hostfile", MountPath: hostfileDir})
		b.imposeEnv(byMLPolicy, launcher.Container(api.Node), launcherEnv(b.options.MPIImplementation, b.slots)...)
	}
	if cmp.Or(b.options.MPIImplementation, api.OpenMPI) != api.OpenMPI {
		m.hydra(b, launcher, workers)
	}
	b.setImage(launcher.Container(api.Node))
	b.setImage(workers.Container(api.Node))
	b.setStatusEnv(b.container) // Trainer puts these before the user's.
	setEnv(b.container, b.overrides.Env...)
	if m.RunLauncherAsNode {
		setEnv(workers.Container(api.Node), b.overrides.Env...)
	}
	return nil
}

func (m mpi) count(b *builder) {
	_, hasLauncher := b.counts[api.Launcher]
	workers, hasWorkers := b.counts[api.Node]
	if !hasWorkers {
		return
	}
	hosts := b.overrides.NumNodes
	switch {
	case hosts != nil && m.RunLauncherAsNode:
		b.counts[api.Node] = max(b.nodes-1, 1)
	case hosts != nil:
		b.counts[api.Node] = b.nodes
	}
	if !b.options.ExactCounts || !hasLauncher {
		return
	}
	// mlPolicy.numNodes is the default number of hosts, unless it is 1 and the template has several workers.
	if n := b.runtime.Policy().NumNodes; hosts == nil && n != nil && (*n > 1 || workers == 1) {
		hosts = n
	}
	if hosts != nil {
		workers = int64(*hosts)
		if m.RunLauncherAsNode {
			workers--
		}
		workers = max(workers, 0)
	}
	if b.counts[api.Launcher] != 1 || b.counts[api.Node] != workers {
		b.recordDifference(diffMPICounts)
	}
	b.counts[api.Launcher], b.counts[api.Node] = 1, workers
}

func (m mpi) mountKeys(b *builder, j *api.ReplicatedJob) {
	if j == nil {
		return
	}
	mode, _ := api.ParseKeyMode(b.options.SSHKeyMode) // apply has validated it.
	if mode != api.DefaultKeyMode {
		b.recordDifference(diffSSHKeyMode)
	}
	public := ptr.To[int32](0o644)
	b.imposeVolumes(byMLPolicy, j, volume("mpi-ssh-auth", "secret", corev1.SecretVolumeSource{
		SecretName:  b.job.SSHSecretName(),
		DefaultMode: ptr.To[int32](0o400),
		Items: []corev1.KeyToPath{
			{Key: corev1.SSHAuthPrivateKey, Path: "id_rsa", Mode: &mode},
			{Key: SSHPublicKey, Path: "id_rsa.pub", Mode: public},
			{Key: SSHPublicKey, Path: "authorized_keys", Mode: public},
		},
	}))
	b.imposeMounts(byMLPolicy, j.Container(api.Node), api.VolumeMount{Name: "mpi-ssh-auth", MountPath: cmp.Or(m.SSHAuthMountPath, "/root/.ssh")})
}

// hydra adds what MPICH and Intel MPI, and the images made for them, expect.
func (m mpi) hydra(b *builder, launcher, workers *api.ReplicatedJob) {
	b.recordDifference(diffMPIImplementation)
	b.imposeEnv(byMLPolicy, launcher.Container(api.Node), literal(mpiRole, "launcher"))
	if !m.RunLauncherAsNode {
		b.imposeEnv(byMLPolicy, launcher.Container(api.Node), literal("NVIDIA_VISIBLE_DEVICES", ""), literal("NVIDIA_DRIVER_CAPABILITIES", ""))
	}
	if workers == nil {
		return
	}
	b.imposeEnv(byMLPolicy, workers.Container(api.Node), literal(mpiRole, "worker"))
	// Workers call the launcher back by its bare host name.
	search := b.JobSet.Subdomain() + "." + b.job.Namespace + ".svc." + cmp.Or(b.options.ClusterDomain, "cluster.local")
	pod := &workers.Pod().Spec
	pod.DNSConfig = cmp.Or(pod.DNSConfig, &corev1.PodDNSConfig{})
	upsert(&pod.DNSConfig.Searches, func(s string) string { return s }, search)
}

// SSHSecret returns an MPI job's Secret for a key pair.
func SSHSecret(job *api.TrainJob, private, public []byte) *corev1.Secret {
	return &corev1.Secret{
		TypeMeta:   api.TypeMeta(api.SecretKind),
		ObjectMeta: job.ChildMeta(job.SSHSecretName()),
		Type:       corev1.SecretTypeSSHAuth,
		Immutable:  ptr.To(true),
		Data:       map[string][]byte{corev1.SSHAuthPrivateKey: private, SSHPublicKey: public},
	}
}

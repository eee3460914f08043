package api

import (
	"cmp"
	"errors"
	"math"
	"slices"
	"strconv"
	"time"

	"k8s.io/apimachinery/pkg/util/validation"
	"k8s.io/apimachinery/pkg/util/validation/field"
)

// The annotations by which a TrainJob or a runtime opts in to features that Trainer lacks.
const (
	MPIImplementationAnnotation = "watchwright.dev/mpi-implementation"
	SSHKeyModeAnnotation        = "watchwright.dev/ssh-key-mode"
	TTLAnnotation               = "watchwright.dev/ttl-seconds-after-finished"
)

// The implementations of MPI.
const (
	OpenMPI  = "OpenMPI"
	MPICH    = "MPICH"
	IntelMPI = "Intel"
)

// Options change what is rendered. The zero value follows Trainer.
type Options struct {
	// ExactCounts turns on the fixes that change counts or resources, which Kueue computes as Trainer does.
	ExactCounts bool `json:"exactCounts,omitempty"`
	// MPIImplementation is OpenMPI, MPICH or Intel. Default: OpenMPI.
	MPIImplementation string `json:"mpiImplementation,omitempty"`
	// SSHKeyMode is the private key's file mode, in octal. Default: "0640".
	SSHKeyMode string `json:"sshKeyMode,omitempty"`
	// ClusterDomain ends the DNS search path that MPICH and Intel MPI need. Default: cluster.local.
	ClusterDomain string `json:"clusterDomain,omitempty"`
	// StatusServerURL is where Pods reach the status server. If it is empty, the job does not use one.
	StatusServerURL string `json:"statusServerURL,omitempty"`
}

// Validate checks options that come from a config.
func (o Options) Validate() field.ErrorList {
	errs := slices.Concat(
		checkImplementation(field.NewPath("mpiImplementation"), o.MPIImplementation),
		checkKeyMode(field.NewPath("sshKeyMode"), o.SSHKeyMode))
	if o.ClusterDomain != "" && len(validation.IsDNS1123Subdomain(o.ClusterDomain)) > 0 {
		errs = append(errs, field.Invalid(field.NewPath("clusterDomain"), o.ClusterDomain, "must be a DNS name"))
	}
	return errs
}

// With returns the options as an object's annotations override them.
func (o Options) With(annotations map[string]string) Options {
	o.MPIImplementation = cmp.Or(annotations[MPIImplementationAnnotation], o.MPIImplementation)
	o.SSHKeyMode = cmp.Or(annotations[SSHKeyModeAnnotation], o.SSHKeyMode)
	return o
}

// ValidateAnnotations checks the opt-in annotations of a TrainJob or a runtime.
func ValidateAnnotations(annotations map[string]string) field.ErrorList {
	path := field.NewPath("metadata", "annotations")
	errs := slices.Concat(
		checkImplementation(path.Key(MPIImplementationAnnotation), annotations[MPIImplementationAnnotation]),
		checkKeyMode(path.Key(SSHKeyModeAnnotation), annotations[SSHKeyModeAnnotation]))
	if v, set := annotations[TTLAnnotation]; set {
		if _, err := ParseTTL(v); err != nil {
			errs = append(errs, field.Invalid(path.Key(TTLAnnotation), v, err.Error()))
		}
	}
	return errs
}

func checkImplementation(path *field.Path, name string) field.ErrorList {
	known := []string{OpenMPI, MPICH, IntelMPI}
	if name == "" || slices.Contains(known, name) {
		return nil
	}
	return field.ErrorList{field.NotSupported(path, name, known)}
}

func checkKeyMode(path *field.Path, mode string) field.ErrorList {
	if _, err := ParseKeyMode(mode); err != nil {
		return field.ErrorList{field.Invalid(path, mode, err.Error())}
	}
	return nil
}

// DefaultKeyMode suits a user who reaches the key through fsGroup. ssh refuses it to root, who owns the file.
const DefaultKeyMode = 0o640

// ParseKeyMode reads Options.SSHKeyMode.
func ParseKeyMode(mode string) (int32, error) {
	if mode == "" {
		return DefaultKeyMode, nil
	}
	// The leading zero shows that YAML has not already read the mode as a number.
	n, err := strconv.ParseUint(mode, 8, 9)
	if err != nil || mode[0] != '0' || n&0o400 == 0 {
		return 0, errors.New(`must be an octal file mode that the owner can read, such as "0600"`)
	}
	return int32(n), nil
}

// Never is the TTL of a job that is kept.
const Never = time.Duration(math.MaxInt64)

// ParseTTL reads the value of TTLAnnotation.
func ParseTTL(seconds string) (time.Duration, error) {
	if seconds == "never" {
		return Never, nil
	}
	n, err := strconv.ParseInt(seconds, 10, 32)
	if err != nil || n < 0 {
		return Never, errors.New(`must be a number of seconds from 0 to 2147483647, or "never"`)
	}
	return time.Duration(n) * time.Second, nil
}

package main

import (
	"cmp"
	"errors"
	"fmt"
	"strings"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime/schema"

	"github.com/watchwright/watchwright/test/cluster"
)

const jobLabel = "trainer.kubeflow.org/trainjob-name"

type address struct {
	resource        schema.GroupVersionResource
	namespace, name string
}

func (a address) String() string { return a.resource.Resource + " " + a.namespace + "/" + a.name }

type objects map[address]*unstructured.Unstructured

func (j *job) trainJob() address { return address{trainJobs, j.namespace, j.name} }
func (j *job) jobSet() address   { return address{jobSets, j.namespace, j.name} }
func (j *job) snapshot() address {
	return address{configMaps, j.namespace, j.name + "-runtime-snapshot"}
}
func (j *job) hostfile() address { return address{configMaps, j.namespace, j.name + "-mpi-hostfile"} }
func (j *job) secret() address   { return address{secrets, j.namespace, j.name + "-mpi-ssh-auth"} }

// wanted returns the children that should exist now, and last the TrainJob.
func (j *job) wanted() []address {
	var all []address
	if !j.jobSetGone {
		all = append(all, j.jobSet())
	}
	if j.mpi {
		all = append(all, j.hostfile(), j.secret())
	}
	return append(all, j.snapshot(), j.trainJob())
}

// check compares what was found with what should be, and notes the JobSet and the key when it first sees them.
func (j *job) check(found objects) error {
	for _, a := range j.wanted() {
		obj := found[a]
		if obj == nil {
			return fmt.Errorf("%s is missing", a)
		}
		if owner := metav1.GetControllerOf(obj); a != j.trainJob() && (owner == nil || owner.UID != j.uid || obj.GetLabels()[jobLabel] != j.name) {
			return fmt.Errorf("%s has the owner %v and the labels %v", a, owner, obj.GetLabels())
		}
	}
	if j.mpi {
		if err := j.checkMPI(found); err != nil {
			return err
		}
	}
	switch jobSet := found[j.jobSet()]; {
	case j.jobSetGone && jobSet != nil:
		return errors.New("the finished job has a JobSet again")
	case jobSet != nil:
		if j.jobSetUID = cmp.Or(j.jobSetUID, jobSet.GetUID()); j.jobSetUID != jobSet.GetUID() {
			return errors.New("the JobSet was replaced")
		}
		// A slow write can carry a withdrawn suspension to a JobSet that has finished, and that is never resumed.
		mayLag := j.finished && j.withdrawn
		if suspended, _, _ := unstructured.NestedBool(jobSet.Object, "spec", "suspend"); suspended != j.suspended && !mayLag {
			return fmt.Errorf("the JobSet has suspend: %t", suspended)
		}
	}
	status := cluster.Conditions(found[j.trainJob()])
	if strings.Contains(status, "Suspended=True") != j.suspended || strings.Contains(status, "Complete=True") != j.finished || strings.Contains(status, "Failed") {
		return fmt.Errorf("the conditions are %q", status)
	}
	return nil
}

func (j *job) checkMPI(found objects) error {
	key, _, _ := unstructured.NestedString(found[j.secret()].Object, "data", "ssh-privatekey")
	if j.key = cmp.Or(j.key, key); key == "" || key != j.key {
		return errors.New("the SSH key has changed")
	}
	if hosts, _, _ := unstructured.NestedString(found[j.hostfile()].Object, "data", "hostfile"); strings.Count(hosts, "\n") != j.nodes {
		return fmt.Errorf("the hostfile for %d nodes is %q", j.nodes, hosts)
	}
	return nil
}

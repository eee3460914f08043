package render

import (
	"cmp"
	_ "embed"
	"errors"
	"fmt"
	"strings"
)

// A Flux job has two scripts. An init container runs init.sh from the image that holds Flux, and copies Flux to a
// shared volume. The trainer container then runs entrypoint.sh with the user's command as its arguments, and the
// script passes them on unchanged.
var (
	//go:embed flux-init.sh.tmpl
	initTemplate string
	//go:embed flux-entrypoint.sh.tmpl
	entrypointTemplate string
)

// fluxJob describes one Flux instance.
type fluxJob struct {
	// Name and Namespace are the TrainJob's. Subdomain is the JobSet's (default: Name), and JobName is
	// the replicated job that trains (default: node).
	Name, Namespace, Subdomain, JobName string
	// Nodes may be zero, for a job with no pods.
	Nodes, TasksPerNode, GPUsPerNode int
	// NetworkDevice (default: eth0) and QueuePolicy (default: fcfs) may hold any text.
	NetworkDevice, QueuePolicy string
}

// fluxScripts returns init.sh and entrypoint.sh. root is put before every path, so that tests can run the scripts
// outside a container.
func fluxScripts(root string, job fluxJob) (initSh, entrypointSh string, err error) {
	switch {
	case job.Name == "" || job.Namespace == "":
		return "", "", errors.New("flux: the job needs a name and a namespace")
	case job.Nodes < 0 || job.TasksPerNode < 1 || job.GPUsPerNode < 0:
		return "", "", fmt.Errorf("flux: cannot run on %d nodes with %d tasks and %d GPUs each",
			job.Nodes, job.TasksPerNode, job.GPUsPerNode)
	}
	values := newScriptValues(root, job).replacer()
	return values.Replace(initTemplate), values.Replace(entrypointTemplate), nil
}

// scriptValues fill in the scripts.
type scriptValues struct {
	Root, Lead, Hosts, Broker string
	Resources, Run            []string
}

func newScriptValues(root string, job fluxJob) scriptValues {
	nodes := max(job.Nodes, 1)
	prefix := job.Name + "-" + cmp.Or(job.JobName, "node") + "-0-"
	v := scriptValues{Root: root, Lead: prefix + "0", Hosts: prefix + "[" + idRange(nodes) + "]"}
	v.Broker = brokerConfig(root+"/mnt/flux/config", v.Hosts, job)
	v.Resources = []string{"--hosts=" + v.Hosts, "--cores=" + idRange(job.TasksPerNode)}
	v.Run = []string{"-N", fmt.Sprint(nodes), "-n", fmt.Sprint(nodes * job.TasksPerNode)}
	if job.GPUsPerNode > 0 {
		v.Resources = append(v.Resources, "--gpus="+idRange(job.GPUsPerNode))
		if perTask := job.GPUsPerNode / job.TasksPerNode; perTask > 0 {
			v.Run = append(v.Run, "-g", fmt.Sprint(perTask))
		} else {
			// Flux hides the GPUs from tasks that were given none. These tasks have to share.
			v.Run = append(v.Run, "-o", "gpu-affinity=off")
		}
	}
	return v
}

func brokerConfig(dir, hosts string, job fluxJob) string {
	// The name ends at "svc": the pod's search path supplies the cluster's domain, whatever it is.
	connect := "tcp://%h." + cmp.Or(job.Subdomain, job.Name) + "." + job.Namespace + ".svc:%p"
	return strings.Join([]string{
		"[access]",
		"allow-guest-user = true",
		"allow-root-owner = true",
		"[resource]",
		"path = " + tomlString(dir+"/etc/flux/system/R"),
		"[bootstrap]",
		"curve_cert = " + tomlString(dir+"/etc/curve/curve.cert"),
		"default_port = 8050",
		"default_bind = " + tomlString("tcp://"+cmp.Or(job.NetworkDevice, "eth0")+":%p"),
		"default_connect = " + tomlString(connect),
		"hosts = [{ host = " + tomlString(hosts) + " }]",
		"[archive]",
		"dbpath = " + tomlString(dir+"/var/lib/flux/job-archive.sqlite"),
		`period = "1m"`,
		`busytimeout = "50s"`,
		"[sched-fluxion-qmanager]",
		"queue-policy = " + tomlString(cmp.Or(job.QueuePolicy, "fcfs")),
	}, "\n")
}

// idRange writes the first n numbers as a Flux idset.
func idRange(n int) string {
	if n == 1 {
		return "0"
	}
	return fmt.Sprintf("0-%d", n-1)
}

// replacer puts each value, quoted for the shell, in place of its name. It never looks for names inside a value.
func (v scriptValues) replacer() *strings.Replacer {
	return strings.NewReplacer(
		"{{root}}", shellWord(v.Root), "{{lead}}", shellWord(v.Lead), "{{hosts}}", shellWord(v.Hosts),
		"{{broker}}", shellWord(v.Broker), "{{resources}}", shellWords(v.Resources), "{{run}}", shellWords(v.Run),
	)
}

func shellWords(words []string) string {
	quoted := make([]string, len(words))
	for i, word := range words {
		quoted[i] = shellWord(word)
	}
	return strings.Join(quoted, " ")
}

func shellWord(s string) string { return "'" + strings.ReplaceAll(s, "'", `'\''`) + "'" }

func tomlString(s string) string {
	var out strings.Builder
	for _, r := range s {
		if r < ' ' || r == 0x7f || r == '"' || r == '\\' {
			fmt.Fprintf(&out, `\u%04x`, r)
		} else {
			out.WriteRune(r)
		}
	}
	return `"` + out.String() + `"`
}

package render

import (
	"cmp"
	_ "embed"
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
func fluxScripts(root string, job fluxJob) (initSh, entrypointSh string) {
	nodes := max(job.Nodes, 1)
	prefix := job.Name + "-" + cmp.Or(job.JobName, "node") + "-0-"
	hosts := prefix + "[" + idRange(nodes) + "]"
	resources := []string{"--hosts=" + hosts, "--cores=" + idRange(job.TasksPerNode)}
	run := []string{"-N", fmt.Sprint(nodes), "-n", fmt.Sprint(nodes * job.TasksPerNode)}
	if job.GPUsPerNode > 0 {
		resources = append(resources, "--gpus="+idRange(job.GPUsPerNode))
		if perTask := job.GPUsPerNode / job.TasksPerNode; perTask > 0 {
			run = append(run, "-g", fmt.Sprint(perTask))
		} else {
			// Flux hides the GPUs from tasks that were given none. These tasks have to share.
			run = append(run, "-o", "gpu-affinity=off")
		}
	}
	// A Replacer never looks for names inside a value.
	values := strings.NewReplacer(
		"{{root}}", shellWords(root), "{{lead}}", shellWords(prefix+"0"), "{{hosts}}", shellWords(hosts),
		"{{broker}}", shellWords(brokerConfig(root+"/mnt/flux/config", hosts, job)),
		"{{resources}}", shellWords(resources...), "{{run}}", shellWords(run...),
	)
	return values.Replace(initTemplate), values.Replace(entrypointTemplate)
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

func shellWords(words ...string) string {
	quoted := make([]string, len(words))
	for i, word := range words {
		quoted[i] = "'" + strings.ReplaceAll(word, "'", `'\''`) + "'"
	}
	return strings.Join(quoted, " ")
}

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

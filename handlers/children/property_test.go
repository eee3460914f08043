package children_test

import (
	"encoding/json"
	"flag"
	"fmt"
	"maps"
	"math/rand/v2"
	"slices"
	"strings"
	"testing"

	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/intstr"
	"k8s.io/apimachinery/pkg/util/sets"
	"k8s.io/client-go/util/retry"

	. "github.com/watchwright/watchwright/test/childrentest"
	"github.com/watchwright/watchwright/test/cluster"
)

var seeds = flag.Uint64("seeds", 4, "how many random histories TestChildrenConverge runs")

// family is one parent's children. Between them they have keyed lists (ports, containers, env, volumes), atomic lists (args,
// tolerations), unions (strategy, a volume's source, a probe's handler, a variable's value) and maps.
type family struct {
	service    *corev1.Service
	deployment *appsv1.Deployment
	// configMap is nil if it is not desired.
	configMap *corev1.ConfigMap
}

func (f family) pod() *corev1.PodSpec { return &f.deployment.Spec.Template.Spec }

func (f family) main() *corev1.Container {
	return &f.pod().Containers[slices.IndexFunc(f.pod().Containers, func(c corev1.Container) bool { return c.Name == "main" })]
}

type dice struct{ *rand.Rand }

func oneOf[T any](d dice, choices ...T) T { return choices[d.IntN(len(choices))] }

// some returns a few of the names, in a random order.
func (d dice) some(least int, names ...string) []string {
	d.Shuffle(len(names), func(i, j int) { names[i], names[j] = names[j], names[i] })
	return names[:least+d.IntN(len(names)-least+1)]
}

func (d dice) word() string { return oneOf(d, "red", "green", "blue") }

func (d dice) strategy() appsv1.DeploymentStrategy {
	return oneOf(d, appsv1.DeploymentStrategy{Type: appsv1.RecreateDeploymentStrategyType}, appsv1.DeploymentStrategy{Type: appsv1.RollingUpdateDeploymentStrategyType})
}

func (d dice) source() corev1.VolumeSource {
	return oneOf(d, corev1.VolumeSource{EmptyDir: &corev1.EmptyDirVolumeSource{}}, corev1.VolumeSource{Secret: &corev1.SecretVolumeSource{SecretName: d.word()}},
		corev1.VolumeSource{HostPath: &corev1.HostPathVolumeSource{Path: "/" + d.word()}})
}

func (d dice) probe() corev1.ProbeHandler {
	return oneOf(d, corev1.ProbeHandler{Exec: &corev1.ExecAction{Command: []string{d.word()}}},
		corev1.ProbeHandler{TCPSocket: &corev1.TCPSocketAction{Port: intstr.FromString(d.word())}})
}

func (d dice) variable(name string) corev1.EnvVar {
	return oneOf(d, corev1.EnvVar{Name: name, Value: d.word()},
		corev1.EnvVar{Name: name, ValueFrom: &corev1.EnvVarSource{FieldRef: &corev1.ObjectFieldSelector{FieldPath: "metadata.name"}}})
}

func (d dice) desired() family {
	selector := map[string]string{"app": "a"}
	f := family{
		service: &corev1.Service{
			TypeMeta: metav1.TypeMeta{APIVersion: "v1", Kind: "Service"}, ObjectMeta: metav1.ObjectMeta{Name: "s"},
			Spec: corev1.ServiceSpec{ClusterIP: corev1.ClusterIPNone},
		},
		deployment: &appsv1.Deployment{
			TypeMeta: metav1.TypeMeta{APIVersion: "apps/v1", Kind: "Deployment"}, ObjectMeta: metav1.ObjectMeta{Name: "app"},
			Spec: appsv1.DeploymentSpec{
				Selector: &metav1.LabelSelector{MatchLabels: selector}, Strategy: d.strategy(),
				Template: corev1.PodTemplateSpec{ObjectMeta: metav1.ObjectMeta{Labels: selector}},
			},
		},
	}
	for i, name := range d.some(1, "a", "b", "c") {
		f.service.Spec.Ports = append(f.service.Spec.Ports, corev1.ServicePort{Name: name, Port: int32(100*(i+1) + d.IntN(2)), TargetPort: intstr.FromString(d.word())})
	}
	for _, name := range append([]string{"main"}, d.some(0, "helper", "proxy")...) {
		f.pod().Containers = append(f.pod().Containers, corev1.Container{Name: name, Image: d.word()})
	}
	f.main().Args, f.main().ReadinessProbe = d.some(1, "x", "y", "z"), &corev1.Probe{ProbeHandler: d.probe()}
	for _, name := range d.some(1, "A", "B", "C", "A") { // Server-side apply refuses a repeated name.
		f.main().Env = append(f.main().Env, d.variable(name))
	}
	for _, name := range d.some(1, "v", "w") {
		f.pod().Volumes = append(f.pod().Volumes, corev1.Volume{Name: name, VolumeSource: d.source()})
	}
	for _, key := range d.some(1, "t", "u") {
		f.pod().Tolerations = append(f.pod().Tolerations, corev1.Toleration{Key: key, Operator: corev1.TolerationOpExists})
	}
	if d.IntN(4) > 0 {
		f.configMap = &corev1.ConfigMap{TypeMeta: metav1.TypeMeta{APIVersion: "v1", Kind: "ConfigMap"}, ObjectMeta: metav1.ObjectMeta{Name: "c"}, Data: map[string]string{}}
		for _, key := range d.some(1, "k", "l", "m") {
			f.configMap.Data[key] = d.word()
		}
	}
	return f
}

const theirs = "theirs"

// edit changes desired fields and adds fields of its own, whose names begin with theirs.
func (d dice) edit(f family, round int) {
	chosen := d.Perm(15)[:5] // It is drawn first, so that it does not depend on the objects.
	name, port := fmt.Sprint(theirs, round), &f.service.Spec.Ports[d.IntN(len(f.service.Spec.Ports))]
	variable, volume := d.IntN(len(f.main().Env)), &f.pod().Volumes[d.IntN(len(f.pod().Volumes))]
	ours := func(name string, change func()) func() {
		if strings.HasPrefix(name, theirs) {
			return func() {}
		}
		return change
	}
	// Changes come before additions, which may move what the pointers point to.
	for i, edit := range []func(){
		ours(port.Name, func() { port.Port += 10 }),
		ours(port.Name, func() { port.TargetPort = intstr.FromString("edited") }),
		ours(volume.Name, func() { volume.VolumeSource = d.source() }),
		ours(f.main().Env[variable].Name, func() { f.main().Env[variable] = d.variable(f.main().Env[variable].Name) }),
		ours(f.main().Env[variable].Name, func() { f.main().Env = slices.Delete(f.main().Env, variable, variable+1) }),
		func() { f.deployment.Spec.Strategy = d.strategy() },
		func() { f.main().ReadinessProbe.ProbeHandler = d.probe() },
		func() { f.main().Image = "edited" },
		func() { f.main().Args = append(f.main().Args, "edited") },
		func() { f.pod().Tolerations = f.pod().Tolerations[1:] },
		func() {
			f.service.Spec.Ports = append(f.service.Spec.Ports, corev1.ServicePort{Name: name, Port: int32(9000 + round)})
		},
		func() { f.main().Env = append(f.main().Env, corev1.EnvVar{Name: name, Value: "v"}) },
		func() { f.pod().Volumes = append(f.pod().Volumes, corev1.Volume{Name: name, VolumeSource: d.source()}) },
		func() {
			f.pod().Containers = append(f.pod().Containers, corev1.Container{Name: name, Image: "sidecar"})
		},
		func() { metav1.SetMetaDataLabel(&f.deployment.ObjectMeta, name, "v") },
	} {
		if slices.Contains(chosen, i) {
			edit()
		}
	}
}

// summary describes the desired fields without their defaults, and names what others have added.
func (f family) summary() (ours string, added []string) {
	var b strings.Builder
	item := func(list, name string, values ...any) {
		if strings.HasPrefix(name, theirs) {
			added = append(added, list+"/"+name)
		} else {
			fmt.Fprintln(&b, list, name, values)
		}
	}
	for _, p := range f.service.Spec.Ports {
		item("port", p.Name, p.Port, p.TargetPort.String())
	}
	for _, c := range f.pod().Containers {
		item("container", c.Name, c.Image, c.Args)
	}
	for _, v := range f.main().Env {
		item("env", v.Name, v.Value, v.ValueFrom != nil)
	}
	for _, v := range f.pod().Volumes {
		switch {
		case v.Secret != nil:
			item("volume", v.Name, v.Secret.SecretName)
		case v.HostPath != nil:
			item("volume", v.Name, v.HostPath.Path)
		default:
			item("volume", v.Name)
		}
	}
	for key := range f.deployment.Labels {
		if strings.HasPrefix(key, theirs) {
			item("label", key)
		}
	}
	item("pod", "", f.deployment.Spec.Strategy.Type, f.pod().Tolerations, f.main().ReadinessProbe.ProbeHandler.String())
	if f.configMap != nil {
		for _, key := range slices.Sorted(maps.Keys(f.configMap.Data)) {
			item("data", key, f.configMap.Data[key])
		}
	}
	slices.Sort(added)
	return b.String(), added
}

func readFamily(r *Scenario) (f family, err error) {
	ctx := r.T.Context()
	if f.service, err = r.Cluster.Kube.CoreV1().Services(r.NS).Get(ctx, "s", metav1.GetOptions{}); err != nil {
		return f, err
	}
	if f.deployment, err = r.Cluster.Kube.AppsV1().Deployments(r.NS).Get(ctx, "app", metav1.GetOptions{}); err != nil {
		return f, err
	}
	list, err := r.Cluster.Kube.CoreV1().ConfigMaps(r.NS).List(ctx, metav1.ListOptions{FieldSelector: "metadata.name=c"})
	if err == nil && len(list.Items) > 0 {
		f.configMap = &list.Items[0]
	}
	return f, err
}

// TestChildrenConverge alternates random desired sets with random edits by another. An odd seed starts by adopting.
func TestChildrenConverge(t *testing.T) {
	t.Parallel()
	const rounds = 8
	for seed := range *seeds {
		t.Run(fmt.Sprint("seed ", seed), func(t *testing.T) {
			r, d := NewHookScenario(t, FromSpec), dice{rand.New(rand.NewPCG(seed, 0))}
			var want family
			added := sets.New[string]()
			desire := func() (texts []string) {
				want = d.desired()
				for _, obj := range []any{want.service, want.deployment, want.configMap} {
					if data, _ := json.Marshal(obj); string(data) != "null" {
						texts = append(texts, string(data))
					}
				}
				r.Apply(Parent("Thing", "p", Wanting(texts...)))
				return texts
			}
			converge := func(step string) {
				t.Helper()
				wantOurs, _ := want.summary()
				cluster.Eventually(t, func() error {
					live, err := readFamily(r.Scenario)
					if err != nil {
						return err
					}
					if ours, kept := live.summary(); ours != wantOurs || !slices.Equal(kept, sets.List(added)) {
						return fmt.Errorf("after %s:\n%s%v\nwant:\n%s%v\nEvents:\n%s", step, ours, kept, wantOurs, sets.List(added), r.Events())
					}
					return nil
				})
			}
			if first := desire(); seed%2 == 1 {
				owner := ControlledBy(r.Await("Thing p"))
				for _, text := range first {
					create(r.Scenario, strings.Replace(text, `"metadata":{`, `"metadata":{`+owner+", ", 1))
				}
			}
			r.Serve(Things, inPlaceKinds)
			r.Await("Thing p", UpToDate)
			converge("the start")
			for round := range rounds {
				editSeed, other := d.Uint64(), metav1.UpdateOptions{FieldManager: "other"}
				for _, write := range []func(family) error{
					func(f family) error {
						_, err := r.Cluster.Kube.CoreV1().Services(r.NS).Update(t.Context(), f.service, other)
						return err
					},
					func(f family) error {
						_, err := r.Cluster.Kube.AppsV1().Deployments(r.NS).Update(t.Context(), f.deployment, other)
						return err
					},
				} {
					cluster.Must(t, retry.RetryOnConflict(retry.DefaultBackoff, func() error {
						live, err := readFamily(r.Scenario)
						if err != nil {
							return err
						}
						dice{rand.New(rand.NewPCG(editSeed, 0))}.edit(live, round)
						_, names := live.summary()
						added.Insert(names...)
						return write(live)
					}))
				}
				converge(fmt.Sprint("edit ", round))
				desire()
				converge(fmt.Sprint("desired set ", round))
			}
			r.RestsAcrossRestart()
		})
	}
}

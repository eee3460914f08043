package render

import (
	"fmt"
	"slices"
	"strings"

	"k8s.io/apimachinery/pkg/util/validation/field"
	"k8s.io/utils/ptr"
)

// torchtune is the torch policy for the command "tune run", to which it adds a recipe and a config.
type torchtune struct{ torch }

var (
	tuneCommand = []string{"tune", "run"}
	// tuneFixedKeys are paths in the runtime's volumes, so only the runtime may set them.
	tuneFixedKeys = []string{"output_dir", "tokenizer.path", "tokenizer.merges_file", "checkpointer.checkpoint_dir"}
	tuneModels    = []string{"llama3_2/1B", "llama3_2/3B", largeModel, qwenModel}
)

const (
	largeModel = "llama3_3/70B"
	qwenModel  = "qwen2_5/1.5B"
)

// tuneModel reads torchtune-llama3.2-1b as llama3_2/1B.
func tuneModel(runtimeName string) string {
	parts := strings.Split(runtimeName, "-")
	if len(parts) != 3 {
		return ""
	}
	return strings.ReplaceAll(parts[1], ".", "_") + "/" + strings.ToUpper(parts[2])
}

func setsFixedKey(arg string) bool {
	key, _, found := strings.Cut(arg, "=")
	return found && slices.Contains(tuneFixedKeys, key)
}

// tuneMethod returns full, lora or qlora.
func tuneMethod(args []string) string {
	isTrue := func(key string) bool {
		return slices.ContainsFunc(args, func(arg string) bool {
			value, found := strings.CutPrefix(arg, key+"=")
			return found && strings.EqualFold(value, "true")
		})
	}
	switch {
	case isTrue("model.quantize_base") && !isTrue("model.use_dora"):
		return "qlora"
	case slices.ContainsFunc(args, func(arg string) bool { return strings.Contains(arg, "model.lora_attn_modules") }):
		return "lora"
	}
	return "full"
}

func (t torchtune) check(b *builder) field.ErrorList {
	errs := t.torch.check(b)
	name := b.job.Spec.RuntimeRef.Name
	model, method := tuneModel(name), tuneMethod(b.overrides.Args)
	switch {
	case !slices.Contains(tuneModels, model):
		errs = append(errs, field.Invalid(runtimePath.Child("name"), name, "must name one of torchtune's models: "+strings.Join(tuneModels, ", ")))
	case method == "qlora" && model == qwenModel:
		errs = append(errs, field.Invalid(runtimePath.Child("name"), name, "torchtune has no QLoRA config for "+model))
	case b.nodes > 1 && (model != largeModel || method != "full"):
		errs = append(errs, field.Invalid(nodesPath, b.nodes, "must be 1: torchtune has a config for several nodes only for full tuning of "+largeModel))
	case method == "qlora" && model != largeModel && ptr.Deref(b.overrides.NumProcPerNode, 0) != 1 && sizeOf(resourcesOf(b.container)).gpus != 1:
		const why = "QLoRA of this model runs on one device: set numProcPerNode to 1, or ask for one GPU"
		errs = append(errs,
			field.Invalid(trainerPath.Child("numProcPerNode"), field.OmitValueType{}, why),
			field.Invalid(trainerPath.Child("resourcesPerNode"), field.OmitValueType{}, why))
	}
	for i, arg := range b.overrides.Args {
		if setsFixedKey(arg) {
			errs = append(errs, field.Invalid(trainerPath.Child("args").Index(i), arg, "only the runtime may set "+strings.Join(tuneFixedKeys, ", ")))
		}
	}
	return errs
}

// tuneShape is what a node's size decides.
type tuneShape struct {
	procs                    string
	rendezvous, singleDevice bool
}

func (t torchtune) apply(b *builder) *field.Error {
	shape := fromNodeSize(b, func(s size) tuneShape {
		procs := b.torchProcs(s)
		return tuneShape{
			procs:        procs,
			rendezvous:   b.nodes > 1 || procs == autoProcs && s.gpus > 1 || procs != autoProcs && procs != "1",
			singleDevice: b.nodes == 1 && (procs == "1" || s.gpus == 1),
		}
	})
	setEnv(b.container, b.overrides.Env...)
	b.imposeEnv(byMLPolicy, b.container, torchShape(b.nodes, shape.procs)...)
	b.openPort()
	if b.container != nil {
		b.container.Command = t.command(b, shape)
	}
	return t.inject(b)
}

func (torchtune) command(b *builder, shape tuneShape) []string {
	command := slices.Clone(tuneCommand)
	if shape.rendezvous {
		command = append(command, fmt.Sprintf("--rdzv_endpoint=%s:%d", b.firstHost(), trainerPort))
	}
	method := tuneMethod(b.overrides.Args)
	recipe, suffix := strings.TrimPrefix(method, "q")+"_finetune_distributed", "_"+method
	switch {
	case shape.singleDevice:
		recipe, suffix = strings.TrimPrefix(method, "q")+"_finetune_single_device", suffix+"_single_device"
	case b.nodes != 1:
		recipe, suffix = "full_finetune_distributed", "_full_multinode"
	}
	command = append(command, recipe, "--config", tuneModel(b.job.Spec.RuntimeRef.Name)+suffix)
	for _, item := range b.templateCommand {
		if setsFixedKey(item) {
			command = append(command, item)
		}
	}
	return command
}

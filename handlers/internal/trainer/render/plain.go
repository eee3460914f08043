package render

import "k8s.io/apimachinery/pkg/util/validation/field"

// plain is the policy of a runtime that names no framework.
type plain struct{}

func (plain) check(*builder) field.ErrorList { return nil }

func (plain) apply(b *builder) *field.Error {
	setEnv(b.container, b.wanted.Env...)
	return nil
}

package restart

import (
	"bytes"
	"context"
	"crypto/sha256"
	"encoding/json"
	"fmt"
	"strings"
	"time"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/watchwright/watchwright/engine"
	"github.com/watchwright/watchwright/handlers/internal/wellknown"
)

const (
	recordLabel                   = "watchwright.dev/restart-record"
	recordType  corev1.SecretType = recordLabel
	// recordKey names the format. A record in another is taken for lost.
	recordKey = "v1"
)

// record is what the handler knows of one workload. It is kept in a Secret beside the workload: there a replace cannot wipe it,
// and its digests are as hard to read as the Secrets that they are of.
type record struct {
	// Template is the digest of the Pod template, and Edited is when that was seen to change.
	Template string                    `json:"template"`
	Edited   time.Time                 `json:"edited,omitzero"`
	Sources  map[sourceID]sourceRecord `json:"sources,omitempty"`
	Change   *change                   `json:"change,omitempty"`
	// Warnings have been written as Events, and still hold.
	Warnings []string `json:"warnings,omitempty"`
	// Inherited says that the workload has the template recipe's digest, which has yet to be compared and removed.
	Inherited bool `json:"inherited,omitempty"`
}

// sourceRecord describes a source as it was last read.
type sourceRecord struct {
	// Version is the resourceVersion, or empty if the source did not exist. Use is the digest of what is taken from it.
	Version string `json:"version,omitempty"`
	Use     string `json:"use"`
	// Data and Keys are digests of the used data and of its keys alone. They stay as they were while something is Missing.
	Data    string `json:"data,omitempty"`
	Keys    string `json:"keys,omitempty"`
	Missing string `json:"missing,omitempty"`
	// Followed says that a change would have restarted the workload.
	Followed bool `json:"followed,omitempty"`
	// AbsentSubPaths are those that the Pods do without.
	AbsentSubPaths []string `json:"absentSubPaths,omitempty"`
}

// change holds the changes of data that have not been seen to reach every Pod.
type change struct {
	Causes []string `json:"causes"`
	// At is the time of the last change, by the API server's clock if that is known.
	At time.Time `json:"at"`
	// First is when the first change since the last restart was seen. No restart comes before Due.
	First time.Time `json:"first,omitzero"`
	Due   time.Time `json:"due"`
	// Stamp is the value for the Pod template's annotation. Every Pod that has it is newer than the change.
	Stamp string `json:"stamp"`
	// Stale holds the digests of the templates that had Pods before the change.
	Stale []string `json:"stale,omitempty"`
	// Checked is the digest of a template whose Pods were all found to be newer.
	Checked string `json:"checked,omitempty"`
	// Restarts counts the writes of Stamp.
	Restarts int `json:"restarts,omitempty"`
}

// recordRef names the Secret for a workload. The hash tells apart kinds, handlers and long names.
func recordRef(handler string, w engine.Ref) engine.Ref {
	sum := sha256.Sum256([]byte(handler + "/" + w.Kind.Kind + "/" + w.Name))
	name := fmt.Sprintf("restart-%s-%x", strings.TrimRight(w.Name[:min(len(w.Name), 200)], ".-"), sum[:5])
	return engine.Ref{Kind: wellknown.Secret, Namespace: w.Namespace, Name: name}
}

// load sets p.secret if there is one, and p.record if that can be used.
func (p *pass) load(ctx context.Context) error {
	if meta, err := p.cluster.metadata(ctx, p.recordRef); meta == nil {
		return err
	}
	var secret corev1.Secret
	if found, err := p.cluster.get(ctx, p.recordRef, &secret); !found {
		return err
	}
	if secret.Type != recordType {
		return fmt.Errorf("%s has the name of the workload's record, but not the type %s", p.recordRef, recordType)
	}
	p.secret = &secret
	// The record of a deleted workload is about Pods that are going too, unless the deletion orphaned both.
	if owners := secret.OwnerReferences; len(owners) > 0 && owners[0].UID != p.UID {
		return nil
	}
	var r record
	if json.Unmarshal(secret.Data[recordKey], &r) == nil && r.Template != "" {
		p.record = &r
	}
	return nil
}

// save writes the record if it has changed.
func (p *pass) save(ctx context.Context) error {
	data, err := json.Marshal(p.record)
	if err != nil {
		return err
	}
	secret := &corev1.Secret{
		TypeMeta: metav1.TypeMeta{APIVersion: "v1", Kind: "Secret"},
		ObjectMeta: metav1.ObjectMeta{
			Namespace: p.Namespace, Name: p.recordRef.Name, Labels: map[string]string{recordLabel: p.handler},
			// Not even a pattern that matches every name follows a record.
			Annotations:     map[string]string{ignoreKey: "true"},
			OwnerReferences: []metav1.OwnerReference{{APIVersion: "apps/v1", Kind: p.ref.Kind.Kind, Name: p.Name, UID: p.UID}},
		},
		Type: recordType, Data: map[string][]byte{recordKey: data},
	}
	if old := p.secret; old != nil {
		if bytes.Equal(old.Data[recordKey], data) && len(old.OwnerReferences) > 0 && old.OwnerReferences[0].UID == p.UID && old.Labels[recordLabel] == p.handler {
			return nil
		}
		if secret.ResourceVersion = old.ResourceVersion; len(old.OwnerReferences) == 0 {
			// The record may have been orphaned by a deletion that the cache does not show yet. An owner would get it collected.
			if deleting, err := p.cluster.deleting(ctx, p.workload); deleting {
				return err
			}
		}
	}
	if err := p.cluster.put(ctx, p.recordRef, secret); err != nil {
		if !apierrors.IsConflict(err) && !apierrors.IsAlreadyExists(err) {
			p.event(ctx, true, "RecordNotSaved", "Changes are not followed until this is solved: "+err.Error())
		}
		return err
	}
	p.secret = secret
	return nil
}

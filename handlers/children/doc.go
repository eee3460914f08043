// Package children keeps a parent's child objects in line with a desired set. It creates the missing ones, repairs
// drift, and deletes those that are no longer wanted, across namespaces and scopes. The template, hook and
// kfdef handlers are built on it.
//
// Use it when the set of children depends on the parent, or when some child cannot have an owner reference. For a
// fixed child in the parent's own namespace, [engine.Client.Apply] with an owner reference is enough.
//
// # Writing a handler
//
// Call [New] in the handler's factory, and forward the handler's Handle, Run and Permissions methods to the
// [Manager]. In the function given to [Manager.Handle]:
//
//  1. If [Parent.Deleting] is true, call [Parent.Remove] and return.
//  2. If [Parent.Selected] is false, return. The parent has left the spec's selectors, and keeps its children.
//  3. Work out the desired children, from [Parent.Object] and perhaps [Parent.Children].
//  4. Validate them with [Parent.Plan], which writes nothing, and apply them with [Parent.Sync].
//  5. Report the result with [Parent.SetStatus], and return [Outcome.Result].
//
// To update children a few at a time, ask [Parent.UpToDate] and set [Child.Hold]. To replace another controller, set
// [Options.Predecessor]. After a restore from backup, a person runs [FindRestored] and [AdoptRestored], and after a handler
// has been renamed or removed, [FindLeftovers].
//
// Children need no watch in the spec. The manager watches them, and reconciles the parent when one changes.
//
// # Guarantees
//
// An object is changed or deleted only if the parent's inventory annotation lists it and the object carries the
// parent's UID, or if the parent wants it and may adopt it. Someone who can edit only the parent, or only the
// other object, cannot get a stranger's object deleted. A child is recorded in the inventory before it is created,
// so the process may be killed between any two requests. While nothing changes, nothing is written, even after a restart.
//
// A child that an edit of the spec has dropped is not deleted until the handler's entry confirms that edit. See [Fate].
//
// A Manager is safe for concurrent use. A [Parent] and its [Plan] belong to one reconcile and must not be kept.
//
// # Layout
//
// Decisions send no request, and are tested without a server: whose an object is (owner.go, marks.go), what becomes of a child
// that is not desired (prune.go), whether one differs (drift.go), and what a patch holds (merge.go,
// fields.go). The type requests talks to the server and decides nothing. [Parent.Sync] joins the two, while [Preview] and
// the commands use the decisions alone.
//
// The manual's docs/children.md has the order of writes and what is never deleted.
package children

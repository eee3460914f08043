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
// [Options.Predecessor]. After a restore from backup, a person runs [FindRestored] and [AdoptRestored].
//
// Children need no watch in the spec. The manager watches them, and reconciles the parent when one changes.
//
// # Guarantees
//
// An object is changed or deleted only if the parent's inventory annotation lists it and the object carries the
// parent's UID, or if the parent is its controller and wants it. Someone who can edit only the parent, or only the
// other object, cannot get a stranger's object deleted. A child is recorded in the inventory before it is created,
// so the process may be killed between any two requests. While nothing changes, nothing is written, even after a restart.
//
// A Manager is safe for concurrent use. A [Parent] and its [Plan] belong to one reconcile and must not be kept.
//
// The manual's docs/children.md has the order of writes, what is never deleted, and the stored formats.
package children

// Package engine runs the watches of a [watchconfig.Spec] and routes each change to handlers.
//
// Register a [Factory] for each type of handler in a [Registry]. Then pass the registry to cli.Main, which gives a
// program every command and flag, or to [New] and call [Engine.Run]. A [Handler] is given a [Key], reads the present
// state through its [Client], and writes what differs.
//
// # Which read to use
//
//   - [Client.Get] for an object's content. A cache answers if it holds the whole object, and otherwise the server
//     does. So a handler is correct however its watches are scoped, and only its cost changes.
//   - [Client.GetMetadata] to learn whether an object exists, or who owns it. A metadata-only cache can answer.
//   - [TrustMiss] before a create that cannot overwrite, to save the request that would find nothing.
//   - [Live] before acting on a deletion, or whenever a stale answer could do harm.
//
// # Guarantees
//
// One handler never reconciles a key twice at once. A read never starts a watch, and never returns a state older than
// a write of this process. A handler is paused while one of its watches has not synced. One handler's panic or stall
// does not affect another. Queued keys are lost when the process stops leading, and every cached object is queued when
// it starts to lead, so a handler that must see each deletion needs a finalizer.
package engine

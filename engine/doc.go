// Package engine runs the watches of a [watchconfig.Spec] and routes each change to handlers.
//
// Register a [Factory] for each type of handler in a [Registry], give it to [New] with a spec file or a
// call to [Engine.Load], and call [Engine.Run]. A [Handler] is given a [Key], reads the present state
// through its [Client], and writes what differs.
//
// # Which read to use
//
//   - [Client.Get] for an object's content. A cache answers if it holds the whole object; otherwise the
//     server does. So a handler is correct however its watches are scoped, and only its cost changes.
//   - [Client.GetMetadata] to learn that an object exists, or who owns it. A metadata cache can answer.
//   - [TrustMiss] before a create that cannot overwrite, to save the request that would find nothing.
//   - [Live] before acting on a deletion, or on anything else that a stale answer would make harmful.
//
// # Guarantees
//
// A key is never handled twice at once by one handler. A read never starts a watch, and never returns a
// state older than a write of this process. A handler is held back while a watch that feeds it has not
// synced, and one handler's panic or stall does not reach another. Keys that were waiting are lost when
// the process stops, and every cached object is queued when it starts to lead: a handler that must see
// each deletion needs a finalizer.
package engine

package observe

import (
	"embed"
	"net/http"
)

//go:embed assets
var assets embed.FS

// policy allows the page's own files and nothing else. With trusted types required and no policy
// allowed, the browser refuses every way of turning a string into markup.
const policy = "default-src 'none'; script-src 'self'; style-src 'self'; connect-src 'self'; img-src 'self'; " +
	"base-uri 'none'; form-action 'none'; frame-ancestors 'none'; " +
	"require-trusted-types-for 'script'; trusted-types 'none'"

// PageHandler serves the status page at "/" and its files beside it. Any other path is a 404. The page is static: its
// script polls "summary", relative to itself, lists the problems, and draws watches, owners and handlers as a graph.
func PageHandler() http.Handler {
	mux := http.NewServeMux()
	for path, file := range map[string]string{
		"/{$}":      "index.html",
		"/page.css": "page.css",
		"/page.js":  "page.js",
		"/icon.svg": "icon.svg",
	} {
		mux.HandleFunc("GET "+path, func(w http.ResponseWriter, r *http.Request) {
			w.Header().Set("Content-Security-Policy", policy)
			w.Header().Set("X-Content-Type-Options", "nosniff")
			w.Header().Set("Cache-Control", "no-cache")
			http.ServeFileFS(w, r, assets, "assets/"+file)
		})
	}
	return mux
}

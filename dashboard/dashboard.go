// Package dashboard is a web page for operating an outbox: an overview, a message
// browser, the state of jobs, and the actions that mend a stuck key.
//
// It authenticates nobody. Put it behind your own middleware, or run "outbox ui".
package dashboard

import (
	"cmp"
	"errors"
	"fmt"
	"net/http"
	"net/url"
	"path"
	"slices"
	"strings"
	"time"

	"github.com/ThreeDotsLabs/watermill"

	"github.com/watermill-outbox/outbox/admin"
)

const minRefreshInterval = 100 * time.Millisecond

// Config tunes a Handler. The zero value is valid.
type Config struct {
	// Name tells this outbox from others in the header and the browser's tab, such as
	// "payments, production".
	Name string

	// ReadOnly hides and refuses every action. Payloads stay visible.
	ReadOnly bool

	// RefreshInterval is how often a page with live figures updates. Viewers share the queries,
	// and with no viewer there are none. The default is 2s, the minimum 100ms.
	RefreshInterval time.Duration

	// TrustedOrigins may post actions although they are not the request's host, such as
	// "http://ops.internal". Only plain HTTP through a proxy that rewrites Host needs it.
	TrustedOrigins []string

	// Operator names who sent a request, for the history of the messages that it requeues,
	// discards or cancels. The default is the request's basic-auth user, which the Handler does not
	// verify. "" is nobody, and a name is cut at 255 bytes.
	Operator func(*http.Request) string
}

// Handler serves the dashboard. It starts nothing unless it is asked, and needs no closing.
//
// Mount it at any path that ends in a slash, with or without [http.StripPrefix]. Its
// pages all lie directly under that path and link to each other relatively, so it
// also works through a proxy that changes the path.
type Handler struct {
	admin   *admin.Admin
	config  Config
	logger  watermill.LoggerAdapter
	origins *http.CrossOriginProtection
	monitor *monitor
	jobs    *jobsMonitor
}

// New returns a Handler. It does not contact the database.
func New(adm *admin.Admin, config Config, logger watermill.LoggerAdapter) (*Handler, error) {
	if adm == nil {
		return nil, errors.New("dashboard: the admin is nil")
	}
	config.RefreshInterval = cmp.Or(config.RefreshInterval, 2*time.Second)
	if config.RefreshInterval < minRefreshInterval {
		return nil, fmt.Errorf("dashboard: RefreshInterval %v is below the minimum of %v", config.RefreshInterval, minRefreshInterval)
	}
	origins := http.NewCrossOriginProtection()
	for _, origin := range config.TrustedOrigins {
		if err := origins.AddTrustedOrigin(origin); err != nil {
			return nil, fmt.Errorf("dashboard: TrustedOrigins: %w", err)
		}
	}
	if logger == nil {
		logger = watermill.NopLogger{}
	}
	monitor := newMonitor(adm, config.RefreshInterval)
	return &Handler{admin: adm, config: config, logger: logger, origins: origins, monitor: monitor, jobs: newJobsMonitor(monitor)}, nil
}

const contentSecurityPolicy = "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self'; connect-src 'self'; " +
	"form-action 'self'; base-uri 'none'; frame-ancestors 'none'"

// ServeHTTP routes by the last element of the path, and so needs to know no prefix.
func (h *Handler) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	header := w.Header()
	header.Set("Content-Security-Policy", contentSecurityPolicy)
	header.Set("Cross-Origin-Resource-Policy", "same-origin")
	header.Set("Referrer-Policy", "same-origin")
	header.Set("X-Content-Type-Options", "nosniff")
	header.Set("Cache-Control", "no-store")
	ctx, stop := h.watch(r.Context())
	defer stop()
	r = r.WithContext(ctx)
	if err := h.route(w, r); err != nil {
		h.fail(w, r, err)
	}
}

func (h *Handler) route(w http.ResponseWriter, r *http.Request) error {
	_, name := path.Split(r.URL.Path)
	act, isAction := actions[name]
	methods := []string{http.MethodGet, http.MethodHead}
	if isAction {
		methods = append(methods, http.MethodPost)
	}
	if !slices.Contains(methods, r.Method) {
		w.Header().Set("Allow", strings.Join(methods, ", "))
		return refuse(http.StatusMethodNotAllowed, "this page does not accept %.16s", r.Method)
	}
	// URL.Query would drop a malformed parameter, and so widen a filter.
	query, err := url.ParseQuery(r.URL.RawQuery)
	if err != nil {
		return refuse(http.StatusBadRequest, "the address is malformed: %v", err)
	}
	if isAction {
		return h.act(w, r, act, query)
	}
	// StripPrefix leaves nothing of a mount point that was typed without its slash.
	if typed, _, _ := strings.Cut(r.RequestURI, "?"); r.URL.Path == "" && typed != "" && !strings.HasSuffix(typed, "/") {
		return redirect(w, path.Base(typed)+"/")
	}
	if serve, ok := routes[name]; ok {
		return serve(h, w, r, query)
	}
	return serveAsset(w, r, name)
}

// routes has what each address serves. A page adds itself, in the init of its own file.
var routes = map[string]func(*Handler, http.ResponseWriter, *http.Request, url.Values) error{}

// redirect sends the browser to a page of the dashboard. http.Redirect would make the
// address absolute, from a path that may have lost its prefix.
func redirect(w http.ResponseWriter, page string) error {
	w.Header().Set("Location", "./"+strings.TrimPrefix(page, "./"))
	w.WriteHeader(http.StatusSeeOther)
	return nil
}

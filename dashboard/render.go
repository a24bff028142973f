package dashboard

import (
	"bytes"
	"context"
	"crypto/sha256"
	"embed"
	"errors"
	"fmt"
	"html/template"
	"net/http"
	"path"
	"regexp"
	"strings"
	"time"

	"github.com/ThreeDotsLabs/watermill"

	"github.com/watermill-outbox/outbox/admin"
)

//go:embed templates assets
var files embed.FS

// The system's own table of types is not used: on Windows it may call a script plain text.
var assetTypes = map[string]string{
	".css": "text/css; charset=utf-8",
	".js":  "text/javascript; charset=utf-8",
	".svg": "image/svg+xml",
}

func serveAsset(w http.ResponseWriter, r *http.Request, name string) error {
	content, err := files.ReadFile("assets/" + name)
	if err != nil {
		return refuse(http.StatusNotFound, "the dashboard has no such page")
	}
	w.Header().Set("Content-Type", assetTypes[path.Ext(name)])
	w.Header().Set("Cache-Control", "no-cache")
	w.Header().Set("ETag", fmt.Sprintf(`"%.8x"`, sha256.Sum256(content)))
	http.ServeContent(w, r, name, time.Time{}, bytes.NewReader(content))
	return nil
}

// parsePage reads a template that defines "content", and "styles" if it links a stylesheet of its own.
// Further names are of templates that it shares with other pages.
func parsePage(names ...string) *template.Template {
	paths := []string{"templates/layout.html", "templates/parts.html"}
	for _, name := range names {
		paths = append(paths, "templates/"+name+".html")
	}
	return template.Must(template.New("layout.html").Funcs(functions).ParseFS(files, paths...))
}

// frame is what the layout shows around a page. Each page's data embeds it.
type frame struct {
	Config
	Title string
	// Section is the entry of the navigation that is marked.
	Section string
	// Notice reports the action that led here.
	Notice *notice
	// Here is this page's address, to which an action returns.
	Here string
	// Live makes the page reload itself in place.
	Live bool
}

func (h *Handler) frame(r *http.Request, title, section string) frame {
	return frame{Config: h.config, Title: title, Section: section, Notice: noticeIn(r.URL.Query(), time.Now()), Here: here(r)}
}

func here(r *http.Request) string {
	_, name := path.Split(r.URL.Path)
	query := r.URL.Query()
	dropReport(query)
	return address(name, query)
}

// render writes nothing unless the whole page can be made.
func render[Data any](w http.ResponseWriter, status int, page *template.Template, data Data) error {
	var body bytes.Buffer
	if err := page.Execute(&body, data); err != nil {
		return err
	}
	w.Header().Set("Content-Type", "text/html; charset=utf-8")
	w.WriteHeader(status)
	_, _ = body.WriteTo(w) // fails only if the viewer has gone
	return nil
}

// refusal is an error of the request, with its HTTP status.
type refusal struct {
	status int
	text   string
}

func (r *refusal) Error() string { return r.text }

func refuse(status int, format string, args ...any) error {
	return &refusal{status: status, text: fmt.Sprintf(format, args...)}
}

// problem is an error as a page shows it.
type problem struct {
	Status        int
	Heading, Text string
}

// adminPrefix is the start of an error that names the call, which the page makes plain.
var adminPrefix = regexp.MustCompile(`(^|: )admin: [a-z ]+: `)

// explain gives the reason in place of an error that says only that the watchdog ended the request.
func explain(r *http.Request, err error) error {
	if cause, ok := errors.AsType[silence](context.Cause(r.Context())); ok && !errors.Is(err, cause) {
		return cause
	}
	return err
}

func (h *Handler) problem(r *http.Request, err error) *problem {
	err = explain(r, err)
	p := &problem{Status: http.StatusServiceUnavailable, Heading: "The outbox did not answer", Text: adminPrefix.ReplaceAllString(err.Error(), "$1")}
	if refused, ok := errors.AsType[*refusal](err); ok {
		p.Status, p.Heading = refused.status, http.StatusText(refused.status)
		p.Heading = p.Heading[:1] + strings.ToLower(p.Heading[1:])
		return p
	}
	switch {
	case errors.Is(err, admin.ErrInvalid):
		p.Status, p.Heading = http.StatusBadRequest, "Bad request"
	case errors.Is(err, admin.ErrNotFound):
		p.Status, p.Heading = http.StatusNotFound, "Not found"
	case errors.Is(err, admin.ErrConflict):
		p.Status, p.Heading = http.StatusConflict, "Conflict"
	case errors.Is(err, admin.ErrTimeout):
		p.Status, p.Heading = http.StatusGatewayTimeout, "The search took too long"
	case !errors.Is(context.Cause(r.Context()), context.Canceled):
		if r.Method == http.MethodPost {
			p.Text += ". The change may still take effect, so look before you repeat it"
		}
		h.logger.Error("Cannot serve the dashboard", err, watermill.LogFields{"path": r.URL.EscapedPath()})
	}
	return p
}

var errorPage = parsePage("error")

func (h *Handler) fail(w http.ResponseWriter, r *http.Request, err error) {
	p := h.problem(r, err)
	data := struct {
		frame
		Problem *problem
		Back    string
		// Retry is set if the same request may work later.
		Retry bool
	}{h.frame(r, p.Heading, ""), p, address(returnTo(r)), r.Method != http.MethodPost && p.Status >= http.StatusInternalServerError}
	if err := render(w, p.Status, errorPage, data); err != nil {
		http.Error(w, p.Heading, p.Status)
	}
}

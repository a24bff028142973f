package dashboard

import (
	"fmt"
	"net/http"
	"net/url"
	"strconv"

	"github.com/watermill-outbox/outbox/admin"
)

var messagePage = parsePage("message")

func init() {
	routes["message"] = (*Handler).message
	routes["payload"] = (*Handler).download
}

func (h *Handler) load(r *http.Request, query url.Values) (admin.Message, error) {
	id, err := integer(query, "id")
	if err != nil {
		return admin.Message{}, err
	}
	return h.admin.Message(r.Context(), id)
}

func (h *Handler) message(w http.ResponseWriter, r *http.Request, query url.Values) error {
	msg, err := h.load(r, query)
	if err != nil {
		return err
	}
	return render(w, http.StatusOK, messagePage, struct {
		frame
		Message admin.Message
		Payload payloadView
	}{h.frame(r, fmt.Sprint("Message #", msg.ID), "messages"), msg, viewPayload(msg.Payload)})
}

// download sends a payload's exact bytes, in a form that no browser displays.
func (h *Handler) download(w http.ResponseWriter, r *http.Request, query url.Values) error {
	msg, err := h.load(r, query)
	if err != nil {
		return err
	}
	w.Header().Set("Content-Type", "application/octet-stream")
	w.Header().Set("Content-Disposition", fmt.Sprintf(`attachment; filename="message-%d.bin"`, msg.ID))
	w.Header().Set("Content-Length", strconv.Itoa(len(msg.Payload)))
	_, _ = w.Write(msg.Payload) // fails only if the viewer has gone
	return nil
}

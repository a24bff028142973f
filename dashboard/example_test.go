package dashboard_test

import (
	"context"
	"fmt"
	"log"
	"net/http"
	"net/http/httptest"

	"github.com/watermill-outbox/outbox/admin"
	"github.com/watermill-outbox/outbox/dashboard"
	"github.com/watermill-outbox/outbox/internal/testkit/testdb"
)

func ExampleNew() {
	pool := testdb.ExamplePool()
	defer pool.Close()
	mux := http.NewServeMux()

	adm, err := admin.New(pool, admin.Config{}, nil)
	if err != nil {
		log.Panic(err)
	}
	ui, err := dashboard.New(adm, dashboard.Config{Name: "payments"}, nil)
	if err != nil {
		log.Panic(err)
	}
	mux.Handle("/ops/outbox/", requireOperator(ui))

	response := httptest.NewRecorder()
	mux.ServeHTTP(response, httptest.NewRequestWithContext(context.Background(), http.MethodGet, "/ops/outbox/", nil))
	fmt.Println(response.Code, response.Header().Get("Content-Type"))
	// Output: 200 text/html; charset=utf-8
}

// requireOperator stands for the application's own authentication.
func requireOperator(next http.Handler) http.Handler { return next }
